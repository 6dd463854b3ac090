"""What runs unseen inside a program: its link to the recorder, and its samplers."""

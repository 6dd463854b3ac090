"""What is known before the program starts: the settings, the launcher and the rank."""

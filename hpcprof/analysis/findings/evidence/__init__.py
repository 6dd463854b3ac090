"""What several findings need to know of a run."""

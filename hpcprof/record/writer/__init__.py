"""The writer: the one process of a job that writes profile.h5."""

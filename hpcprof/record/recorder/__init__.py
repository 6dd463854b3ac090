"""The recorder: the process beside a rank that turns its counters into batches."""

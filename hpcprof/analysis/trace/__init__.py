"""What `hpcprof run --trace` recorded: each call, and which send met which receive."""

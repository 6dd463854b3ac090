"""What Linux, Slurm and NVML say about a process, a node and a job. Each is parsed here only."""

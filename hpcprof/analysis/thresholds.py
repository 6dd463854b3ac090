"""The named limits past which a finding is made. docs/findings.md explains each one.

`hpcprof run -c` imports this to check a config, so it loads nothing heavy.
"""

DEFAULTS: dict[str, float] = {
    "min_run_sec": 2.0,
    "min_cost_sec": 0.5,
    "startup_sec": 120.0,
    "uneven_share": 0.15,
    "straggler_ratio": 1.25,
    "imbalance_load_balance": 0.8,
    "communication_share": 0.4,
    "small_message_bytes": 1024,
    "small_message_share": 0.2,
    "small_messages_per_sec": 20_000,
    "io_share": 0.4,
    "small_io_bytes": 1024,
    "small_file_bytes": 256 << 10,
    "small_files_count": 1000,
    "small_files_share": 0.1,
    "loading_share": 0.2,
    "oversubscribed_share": 0.2,
    "idle_cpu_share": 0.4,
    "idle_gpu_busy": 0.3,
    "memory_limit_share": 0.9,
    "memory_growth_bytes": 64 << 20,
    "memory_growth_share": 0.2,
    "estimate_ratio": 2.0,
    "estimate_slack_bytes": 64 << 20,
    "slowdown_ratio": 1.5,
    "slowdown_share": 0.1,
    "hang_sec": 10.0,
    "memory_margin": 0.25,
    "time_margin": 0.5,
}

"""A run as files for other tools: JSON, CSV, speedscope and Perfetto."""

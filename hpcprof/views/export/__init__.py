"""A run as files for other tools: JSON, CSV and speedscope."""

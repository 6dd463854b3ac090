"""Findings about work that a rank could avoid."""

"""Findings about file calls."""

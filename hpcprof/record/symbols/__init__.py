"""Turning addresses in a program into function names and source lines."""

"""Several runs side by side: `aggregate` and `compare`."""

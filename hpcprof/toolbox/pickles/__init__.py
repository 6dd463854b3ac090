"""What a pickled model costs to load, hold and ship."""

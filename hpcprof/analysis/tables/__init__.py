"""The readers, which turn stored rows into the tables of a `Run`. Each is marked `@reader`."""

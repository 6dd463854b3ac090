"""Turning addresses in a program into function names and source lines."""

MAX_MESSAGE_BYTES = 1 << 18  # between a recorder and the name server

File = tuple[str, int, int]  # path, size, mtime
Line = tuple[str, str, int]  # function, file, line

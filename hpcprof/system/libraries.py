"""Finding the C parts that are loaded by their path, not imported."""

import os
from importlib.machinery import EXTENSION_SUFFIXES

_FOLDER = os.path.abspath(__file__).rsplit("/", 2)[0] + "/native"


def library_path(name: str) -> str | None:
    """Where hpcprof.native._NAME is, or None if it was not built."""
    paths = (f"{_FOLDER}/_{name}{suffix}" for suffix in EXTENSION_SUFFIXES)
    return next(filter(os.path.exists, paths), None)


def why_missing(part: str) -> str:
    return f"this install of hpcprof has no {part}: such parts are built only on x86-64 and aarch64"

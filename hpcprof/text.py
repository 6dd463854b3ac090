"""Turning figures and users' text into text that is safe to show. Standard library only."""

import math
import zlib
from collections.abc import Iterable

IMPORTING = "(import)"  # the sampler's name for all that a library does as it is imported
LOADER_REGION = "(DataLoader)"  # the region that the hooks in PyTorch put around a loader
FOLDED = "(other)"  # the name of the row that takes whatever is past a limit
# A Python file whose path has one of these is not the user's own.
LIBRARY_MARKS = ("/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "<frozen")
# Two of torch.distributed's calls, by the names that they have in a run.
DDP_REDUCTION, JOINING_GROUP = "DDP all_reduce", "init_process_group"


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def cell(text: str) -> str:
    """Text for a CSV or TSV cell, which a spreadsheet will not take for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def escape_name(name: str) -> str:
    """A name as it stands in a path, where "/" parts the levels."""
    return name.replace("\\", "\\\\").replace("/", "\\/")


def fit_bytes(text: str, limit: int) -> bytes:
    """UTF-8 of at most `limit` bytes. A text that is cut ends in its checksum, to stay distinct."""
    data = text.replace("\0", "\\x00").encode("utf-8", "backslashreplace")
    if len(data) <= limit:
        return data
    return data[: limit - 9].decode("utf-8", "ignore").encode() + b"~%08x" % zlib.crc32(data)


def format_bytes(count: float) -> str:
    """`2**30` reads "1.00 GiB"."""
    value, unit = float(count), "B"
    for larger in ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB"):
        if abs(value) < 999.5:
            break
        value, unit = value / 1024, larger
    return f"{value:.0f} B" if unit == "B" else f"{_three_digits(value)} {unit}"


def format_seconds(seconds: float) -> str:
    """Three digits below a minute, and the two largest units above."""
    if not math.isfinite(seconds):
        return str(seconds)
    if seconds < 0:
        return "-" + format_seconds(-seconds)
    if seconds == 0:
        return "0 s"
    for scale, unit in ((1e-9, "ns"), (1e-6, "us"), (1e-3, "ms")):
        if seconds < 999.5 * scale:
            return f"{_three_digits(seconds / scale)} {unit}"
    if seconds < 59.95:
        return f"{_three_digits(seconds)} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def format_ranges(numbers: Iterable[int], most: int | None = None) -> str:
    """`[0, 1, 2, 5]` reads "0-2,5". Past `most` ranges, the rest are only counted."""
    runs: list[list[int]] = []
    for number in sorted({int(n) for n in numbers}):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    shown = ",".join(str(a) if a == b else f"{a}-{b}" for a, b in runs[:most])
    hidden = 0 if most is None else sum(b - a + 1 for a, b in runs[most:])
    return f"{shown} and {hidden} more" if hidden else shown


def parse_ranges(text: str) -> list[int]:
    """The inverse of `format_ranges`."""
    bounds = (part.split("-") for part in text.split(",") if part)
    return [n for pair in bounds for n in range(int(pair[0]), int(pair[-1]) + 1)]


def signal_name(number: int) -> str:
    import signal  # not for every rank that imports this module

    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _three_digits(value: float) -> str:
    size = abs(value)
    return f"{value:.{2 if size < 9.995 else 1 if size < 99.95 else 0}f}"


def is_library_file(file: str) -> bool:
    """Whether a Python file is part of Python or of an installed package, and not the user's."""
    return any(mark in file for mark in LIBRARY_MARKS)

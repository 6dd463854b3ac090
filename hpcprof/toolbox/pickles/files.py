"""Scanning a file on disk, and putting what was found into an Inspection."""

import dataclasses
import os
import stat

from hpcprof.errors import HpcprofError
from hpcprof.text import format_bytes
from hpcprof.toolbox.pickles.contents import Contents
from hpcprof.toolbox.pickles.formats import TAKES, TRUNCATED, decompressed, identify
from hpcprof.toolbox.pickles.result import Inspection
from hpcprof.toolbox.pickles.scanner import UNKNOWN
from hpcprof.toolbox.pickles.tally import Progress, Tally, no_progress
from hpcprof.toolbox.pickles.values import Import


def scan_file(
    path: str, tally: Tally | None, progress: Progress = no_progress
) -> tuple[Inspection, list[str]]:
    """What the file holds, and the modules that it imports. With no tally, sizes are left at 0."""
    try:
        return _scan(path, tally, progress)
    except EOFError:
        raise HpcprofError(f"{path}: {TRUNCATED}") from None
    except HpcprofError as error:
        raise HpcprofError(f"{path}: {error}") from None
    except OSError as error:
        raise HpcprofError(f"{path}: {error.strerror or error}") from None


def _scan(path: str, tally: Tally | None, progress: Progress) -> tuple[Inspection, list[str]]:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise HpcprofError(f"not a regular file; {TAKES}")
    with open(path, "rb") as lead_raw, open(path, "rb") as follow_raw:
        compression, lead = decompressed(lead_raw)
        if not lead.peek(1):
            raise HpcprofError(f"empty; {TAKES}")
        # Only in a pickle does the leading reader go through the whole file.
        readers = [follow_raw, lead_raw] if identify(lead) in ("pickle", None) else [follow_raw]

        def report() -> None:
            done_bytes = sum(reader.tell() for reader in readers) // len(readers)
            progress("scanning", min(done_bytes, status.st_size), status.st_size)

        found = Contents(tally, report)
        kind = found.scan(lead, decompressed(follow_raw)[1])
    result = dataclasses.replace(
        (tally or Tally()).finish(),
        path=path,
        format=kind,
        compression=compression,
        gzip=compression == "gzip",
        protocol=found.protocol or None,  # 0 and 1 do not say which they are
        file_bytes=status.st_size,
        trailing_bytes=found.trailing_bytes,
        unknown_bytes=found.unknown_bytes,
        imports=tuple(sorted(".".join(filter(None, name)) for name in found.imports)),
        notes=_notes(found, kind),
    )
    return result, sorted({name.module for name in found.imports})


def _notes(found: Contents, kind: str) -> tuple[str, ...]:
    notes = []
    if found.has_torchscript:
        notes.append("it is TorchScript, and holds code besides what it imports")
    if found.unknown_bytes:
        places = []
        if found.unknown_bytes > sum(size for size, _ in found.unknown_members):
            places.append("long strings or bytes objects in a pickle")
        if found.unknown_members:
            places.append(f"members such as {max(found.unknown_members)[1]!r}")
        notes.append(
            f"{format_bytes(found.unknown_bytes)} was not understood: {', and '.join(places)}. "
            "Any arrays in there are not counted as arrays, and --float32 does not narrow them"
        )
    if found.trailing_bytes:
        first = {"npy": "first array", "safetensors": "last tensor"}.get(kind, "first pickle")
        size = format_bytes(found.trailing_bytes)
        notes.append(f"{size} of data after the {first} is not counted")
    if found.missing_buffers:
        notes.append(f"{found.missing_buffers} out-of-band buffers are not in this file")
    if found.missing_objects:
        notes.append(
            f"{found.missing_objects} objects are stored outside the pickle, and were not found"
        )
    if Import("", UNKNOWN) in found.imports:
        notes.append("the list of imports is incomplete: some names are known only by loading")
    return tuple(notes)

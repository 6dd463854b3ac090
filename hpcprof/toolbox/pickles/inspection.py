"""Inspecting a file or an object. A file is only ever loaded in a child process."""

import dataclasses
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from typing import Any

from hpcprof.errors import HpcprofError
from hpcprof.toolbox.pickles.files import scan_file
from hpcprof.toolbox.pickles.formats import CANNOT_LOAD
from hpcprof.toolbox.pickles.jar import measure_object
from hpcprof.toolbox.pickles.result import Buffer, Inspection
from hpcprof.toolbox.pickles.tally import Progress, Tally, no_progress

_FILE_FIELDS = ("path", "format", "compression", "gzip", "protocol", "file_bytes", "trailing_bytes")


def inspect_object(obj: object, *, float32: bool = False, load: bool = False) -> Inspection:
    """What `obj` costs to pickle, hold and ship.

    With `load`, it is also written to a temporary file, which a child process loads, for the file's
    size, the load time and the peak memory. Its classes must then be importable by name.
    """
    result = measure_object(obj, float32)
    if not load:
        return result
    with tempfile.NamedTemporaryFile(prefix="hpcprof-", suffix=".pkl") as file:
        pickle.dump(obj, file, 5)
        file.flush()
        scanned, modules = scan_file(file.name, None)
        costs = _in_child(scanned, {"modules": modules, "measure": False}, no_progress)
    from_file = {name: getattr(scanned, name) for name in ("protocol", "file_bytes", "imports")}
    return dataclasses.replace(result, **from_file, **costs)


def inspect_file(
    path: str | os.PathLike[str],
    *,
    float32: bool = False,
    load: bool = False,
    progress: Progress = no_progress,
) -> Inspection:
    """Scan a model file. With `load`, run its code too, in a child process."""
    scanned, modules = scan_file(os.fspath(path), None if load else Tally(float32), progress)
    if not load:
        return scanned
    if advice := CANNOT_LOAD.get(str(scanned.format)):
        raise HpcprofError(f"{path}: --load does not take a {scanned.format} file; {advice}")
    fields = _in_child(scanned, {"modules": modules, "measure": True, "float32": float32}, progress)
    if cause := fields.pop("unpicklable", None):
        scanned = inspect_file(path, float32=float32, progress=progress)
        note = f"the sizes are from a scan, as pickle cannot save what was loaded: {cause:.300}"
        return dataclasses.replace(scanned, **fields, notes=(*scanned.notes, note))
    fields |= {name: getattr(scanned, name) for name in (*_FILE_FIELDS, "imports")}
    fields["notes"] = (*scanned.notes, *fields["notes"])
    fields["largest"] = tuple(
        Buffer(**buffer | {"shape": tuple(buffer["shape"])}) for buffer in fields["largest"]
    )
    return Inspection(**fields)


def _in_child(scanned: Inspection, request: dict[str, Any], progress: Progress) -> dict[str, Any]:
    request |= {
        "path": scanned.path,
        "format": scanned.format,
        "sys_path": [os.getcwd(), *map(str, sys.path)],  # a model's classes are often beside it
    }
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "hpcprof.toolbox.pickles.child"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        assert child.stdin is not None and child.stdout is not None
        try:
            with child.stdin:
                json.dump(request, child.stdin)
            for line in child.stdout:
                kind, content = json.loads(line)
                if kind == "error":
                    raise HpcprofError(f"{scanned.path}: {content}")
                if kind == "result":
                    return dict(content)
                progress(*content)
            status = child.wait()
        finally:
            child.kill()
    ending = f"exited with status {status}"
    if status < 0:
        ending = f"died of signal {-status} ({signal.strsignal(-status)})"
    hint = (
        "it may need more memory than there is" if status == -signal.SIGKILL else "scan it instead"
    )
    raise HpcprofError(f"{scanned.path}: the process that loaded it {ending}; {hint}")

"""The process that loads a file. It reads a request on stdin, and answers in lines of JSON."""

import contextlib
import dataclasses
import importlib
import json
import os
import pickle
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from hpcprof.errors import HpcprofError
from hpcprof.system import proc
from hpcprof.toolbox.pickles.formats import decompressed
from hpcprof.toolbox.pickles.jar import measure_object
from hpcprof.toolbox.pickles.tally import Progress


def _memory_bytes(field: str) -> int:
    return proc.status_bytes("self", field)


def _load(path: str, kind: str) -> object:
    with open(path, "rb") as raw:
        stream = decompressed(raw)[1]
        if kind.startswith("torch"):
            warnings.filterwarnings("ignore", ".*looks like a TorchScript archive")
            return sys.modules["torch"].load(stream, map_location="cpu", weights_only=False)
        if kind == "joblib":
            return sys.modules["joblib"].load(stream)
        if kind in ("npy", "npz"):
            arrays = np.load(stream, allow_pickle=True, encoding="latin1")
            return dict(arrays) if kind == "npz" else arrays
        # Python 2 wrote arrays' bytes as str, which only latin1 reads back.
        return pickle.load(stream, encoding="latin1")


def _answer(request: dict[str, Any], progress: Progress) -> dict[str, Any]:
    sys.path[:0] = request["sys_path"]
    progress("loading", 0, None)
    start = time.perf_counter()
    if (library := request["format"].split()[0]) in ("torch", "joblib"):
        importlib.import_module(library)
    for module in request["modules"]:
        with contextlib.suppress(Exception):  # loading will say so, if it matters
            importlib.import_module(module)
    import_sec = time.perf_counter() - start

    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # sets VmHWM back to VmRSS
    baseline_bytes = _memory_bytes("VmRSS")
    start = time.perf_counter()
    obj = _load(request["path"], request["format"])
    load_sec = time.perf_counter() - start
    held_bytes = max(_memory_bytes("VmRSS") - baseline_bytes, 0)
    costs = {
        "load_sec": load_sec,
        "import_sec": import_sec,
        "baseline_bytes": baseline_bytes,
        "held_bytes": held_bytes,
        "peak_bytes": max(_memory_bytes("VmHWM") - baseline_bytes, held_bytes),
    }
    if not request["measure"]:
        return costs
    try:
        return dataclasses.asdict(measure_object(obj, request["float32"], progress)) | costs
    except HpcprofError as error:  # as for TorchScript, and for functions that dill saved
        return costs | {"unpicklable": repr(error.__cause__)}


def main() -> None:
    request = json.load(sys.stdin)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the pickle's code prints must not mix with the answers

    def send(kind: str, content: object) -> None:
        sys.stdout.flush()
        print(json.dumps([kind, content]), file=answers, flush=True)

    try:
        send("result", _answer(request, lambda *fields: send("progress", fields)))
    except Exception as error:
        is_missing = isinstance(error, ImportError | AttributeError)
        hint = "run this where its classes can be imported" if is_missing else "scan it instead"
        send("error", f"loading failed ({type(error).__name__}: {error!s:.300}); {hint}")


if __name__ == "__main__":
    main()

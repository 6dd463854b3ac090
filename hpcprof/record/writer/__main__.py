"""The writer: `python -m hpcprof.record.writer DIR`, with the gather's frames on stdin.

It is the only process of a job that loads HDF5. It speaks on stderr alone: one line and status 1
for a fault, or the figures of the closing line.
"""

import gc
import json
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

# Launchers signal whole process groups, and a job's end is what most needs writing down.
_IGNORED = ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2")
# These only attach help texts, and are a tenth of numpy's import.
_DOCSTRINGS = ("numpy._core._add_newdocs", "numpy._core._add_newdocs_scalars")


def main() -> NoReturn:
    for name in _IGNORED:
        signal.signal(signal.Signals[name], signal.SIG_IGN)
    if len(sys.argv) != 2:
        _leave(2, "usage: python -m hpcprof.record.writer DIR")
    # numpy's BLAS would start a thread for each core, and they spin for a while.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    for name in _DOCSTRINGS:
        sys.modules[name] = type(sys)(name)
    gc.disable()  # a tenth of the imports' time
    try:
        from hpcprof.record.writer.loop import Writer

        gc.freeze()
        gc.enable()
        writer = Writer(Path(sys.argv[1]), sys.stdin.fileno())
        writer.run()
        closing = writer.closing()
    except Exception as error:
        _leave(1, _describe(error, sys.argv[1]))
    _leave(0, json.dumps(closing) if closing else "")


def _describe(error: Exception, directory: str) -> str:
    from hpcprof.store import hdf5
    from hpcprof.text import printable

    return printable(f"{directory}: {hdf5.cause(error) or type(error).__name__}")


def _leave(status: int, message: str = "") -> NoReturn:
    """At once: the job waits for this, and HDF5 can crash when it closes a file that failed."""
    try:
        if message:
            os.write(2, f"{message}\n".encode(errors="replace"))
    finally:
        os._exit(status)


if __name__ == "__main__":
    main()

"""What `hpcprof doctor` profiles: a little of everything that can be observed.

usage: trial_program.py RUN_DIRECTORY N_RANKS MPI, where MPI is a library's path, mpi4py or none
"""

import ctypes
import sys
import time
from pathlib import Path

from hpcprof.store.rundir import ranks_entered

NO_MPI = 73  # the exit status if the library cannot be loaded
PATIENCE_SEC = 20  # for the other ranks to show in the directory


def _start_mpi(library: str) -> None:
    if library == "mpi4py":
        from mpi4py import MPI

        MPI.Finalize()
    elif library != "none":
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        everything = ctypes.CDLL(None)  # in which the probe comes first
        everything.MPI_Init(None, None)
        everything.MPI_Finalize()


def main() -> None:
    directory, n_ranks, library = sys.argv[1:]
    busy_until = time.process_time() + 0.3
    while time.process_time() < busy_until:
        sum(range(100_000))
    deadline = time.monotonic() + PATIENCE_SEC
    while len(ranks_entered(Path(directory))) < int(n_ranks) and time.monotonic() < deadline:
        time.sleep(0.1)
    try:
        _start_mpi(library)
    except (ImportError, OSError, RuntimeError) as error:
        print(str(error).partition("\n")[0], file=sys.stderr)
        sys.exit(NO_MPI)


if __name__ == "__main__":
    main()

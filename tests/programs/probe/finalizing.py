"""Prints when the callback runs. The argument says who finalizes."""

import ctypes
import sys
import threading

from mpi4py import MPI

from hpcprof.measure.runtime import probe

probe.before_finalize(lambda: print(threading.current_thread().name, MPI.Is_finalized()))
if sys.argv[1] == "cleared":
    probe.before_finalize(None)
if sys.argv[1] == "c":
    ctypes.CDLL(MPI.__file__).MPI_Finalize()
elif sys.argv[1] != "exit":
    MPI.Finalize()
print("end")

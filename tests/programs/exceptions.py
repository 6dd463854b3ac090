"""Raises, or only prints, an exception in the way that its argument names."""

import atexit
import code
import ctypes
import os
import sys
import threading

how = sys.argv[1]
if "PMI_RANK" in os.environ:
    from mpi4py import MPI  # noqa: F401


def fail(depth=0):
    if depth:
        return (fail if depth % 2 else fail_too)(depth - 1)
    raise ValueError("start " + "x" * 5000 + " end" if how == "long" else "bad mesh")


def fail_too(depth):
    return fail(depth)


def print_from_c():
    ctypes.pythonapi.PyRun_SimpleString(b"fail()")  # which calls PyErr_Print


if how.endswith("own-hook"):
    sys.excepthook = sys.__excepthook__
if how == "wrapped-hook":
    earlier = sys.excepthook
    sys.excepthook = lambda *exception: earlier(*exception)

if how == "console":
    code.InteractiveInterpreter().runsource("1 / 0")
elif how in ("from-c", "from-c-own-hook"):
    print_from_c()
elif how == "on-a-thread":
    threading.Thread(target=print_from_c).start()
elif how == "at-exit":
    atexit.register(print_from_c)
elif how.startswith("caught"):
    try:
        fail()
    except ValueError:
        sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()
        sys.excepthook(*sys.exc_info())
    sys.exit(0)
else:
    fail(200 if how == "deep" else 0)

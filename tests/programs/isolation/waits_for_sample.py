"""Stays in one function until the run shows it there. `exec` makes it start itself again first."""

import os
import sys
import time


def hot():
    print("ready", flush=True)
    while not os.path.exists("go"):
        time.sleep(0.01)


if sys.argv[1:] == ["exec"]:
    os.execv(sys.executable, [sys.executable, __file__])
hot()
if sys.argv[1:] == ["shell"]:
    import hpcprof

    with hpcprof.region("launch"):
        os.execvp("sh", ["sh", "-c", "until [ -e end ]; do sleep 0.05; done"])
sys.exit(3)

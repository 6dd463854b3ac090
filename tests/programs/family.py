"""A rank that starts children in every way while a thread of its own keeps hpcprof busy.

Three of them hold memory until the file that the argument names exists.
"""

import multiprocessing
import os
import sys
import threading
import time

import hpcprof

BURN_SEC, HOLD_BYTES = 0.3, 100 << 20


def pose():
    """All that a rank does. None of it may reach the run."""
    with hpcprof.phase("child phase", samples=1), hpcprof.region("child"), hpcprof.region("shared"):
        hpcprof.log("child scalar", 1)


def work():
    pose()
    held = b"x" * HOLD_BYTES
    while time.process_time() < BURN_SEC:
        pass
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.05)
    del held


def keep_busy(done):
    while not done.wait(0.001):
        with hpcprof.region("busy"):
            hpcprof.log("busy", 1)


def main():
    done = threading.Event()
    thread = threading.Thread(target=keep_busy, args=(done,))
    thread.start()
    for _ in range(20):
        with hpcprof.region("shared"):
            pid = os.fork()
        if pid == 0:
            pose()
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
    methods = ("fork", "spawn", "forkserver")
    workers = [multiprocessing.get_context(method).Process(target=work) for method in methods]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0
    done.set()
    thread.join()
    if (pid := os.fork()) == 0:
        sys.exit(0)  # through atexit, unlike the others
    assert os.waitpid(pid, 0)[1] == 0
    with hpcprof.region("after"):
        pass


if __name__ == "__main__":
    main()

"""A named thread and a forked child use 0.3 s and 0.1 s of CPU, then wait on stdin."""

import ctypes
import os
import sys
import threading
import time

PR_SET_NAME = 15


def work(name, cpu_sec):
    ctypes.CDLL(None).prctl(PR_SET_NAME, name)
    while time.thread_time() < cpu_sec:
        pass
    os.write(1, b"done\n")
    os.read(0, 1)


if not os.fork():
    work(b"child", 0.1)
    os._exit(0)
thread = threading.Thread(target=work, args=(b"solver", 0.3))
thread.start()
thread.join()
sys.exit(os.wait()[1])

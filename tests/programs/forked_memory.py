"""Holds 200 MiB that three forked children share, while each of them burns CPU and writes.

They write into the directory that the argument names, and end once it holds a file "go".
The CPU time of all four is then in its file "cpu_sec".
"""

import os
import sys
import time

block = b"x" * (200 << 20)
for child in range(3):
    if os.fork() == 0:
        with open(os.path.join(sys.argv[1], f"out{child}"), "wb") as file:
            file.write(memoryview(block)[: 10 << 20])
        while time.process_time() < 0.2:
            pass
        while not os.path.exists(os.path.join(sys.argv[1], "go")):
            time.sleep(0.05)
        os._exit(0)
for _ in range(3):
    os.wait()
with open(os.path.join(sys.argv[1], "cpu_sec"), "w") as file:
    del block
    print(sum(os.times()[:4]), file=file)

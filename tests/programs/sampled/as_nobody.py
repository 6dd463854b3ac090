"""as_nobody.py SAMPLER PROGRAM GO: sample the program as a user with no right to lock memory."""

import os
import resource
import subprocess
import sys
import time

from hpcprof.record.collectors.native import sampler
from hpcprof.wire import sampler as wire

sampler.PROGRAM, path, go = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
os.chdir("/")
if os.geteuid() == 0:
    os.setgid(65534)
    os.setuid(65534)
with subprocess.Popen([path, go, "sleep"]) as child:
    process, n_whole = sampler.Sampler(child.pid, by_signal=False), 0
    while n_whole < 20 and not process.fate and not process.status.refused_threads:
        time.sleep(0.1)
        for record in process.ask(wire.request([child.pid], 0, 0), 60, again=False):
            if isinstance(record, wire.Stack) and record.frames[0] != wire.CUT:
                n_whole += record.samples
    child.kill()
print("whole stacks, no thread refused" if n_whole >= 20 else (process.fate, process.status))

"""200 MiB allocated and freed inside a block: as the process's own peak, and below that peak."""

import json
import time

from naps import naps

import hpcprof

MIB = 2**20


def high_water_mark():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def spike(name, size, hold_sec=0.0):
    with hpcprof.Monitor(name, measuremem=True) as mon:
        data = b"x" * size
        for seconds in naps(hold_sec):
            time.sleep(seconds)
        del data
    return {"mem": mon.mem / MIB, "peak": mon.peak_mem / MIB, "mark": high_water_mark() / MIB}


# pytest's own peak is inherited across exec, so the first is held long enough to be sampled too.
plan = [("first", 200, 0.2), ("higher", 300, 0.2), ("lower", 200, 0.2), ("idle", 0, 0.02)]
print(json.dumps({name: spike(name, size * MIB, hold) for name, size, hold in plan}))

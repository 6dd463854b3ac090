"""For programs that must be sampled in a sleep: `for seconds in naps(0.2): time.sleep(seconds)`."""

import contextlib
import os


def naps(seconds, looks=3):
    """One nap that long, and more until a sampling thread, if there is one, has looked."""
    before = _wake_ups()
    yield seconds
    while (now := _wake_ups()) and all(n < before.get(tid, 0) + looks for tid, n in now.items()):
        yield 0.01


def _wake_ups():
    """How often each other thread of this process has gone to sleep."""
    counts = {}
    for tid in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with contextlib.suppress(OSError), open(f"/proc/self/task/{tid}/status") as status:
            counts[tid] = int(status.read().partition("\nvoluntary_ctxt_switches:")[2].split()[0])
    return counts

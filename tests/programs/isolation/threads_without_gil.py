"""Eight threads share two regions. It prints whether the GIL is on, and their counts."""

import contextlib
import sys
import threading

import hpcprof

outer, inner = hpcprof.region("outer"), hpcprof.region("inner")


def work():
    for step in range(20_000):
        with outer, contextlib.suppress(KeyError), hpcprof.region("inner"):
            if step % 100 == 0:
                raise KeyError(inner.duration, inner.exc is None)


threads = [threading.Thread(target=work) for _ in range(8)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(getattr(sys, "_is_gil_enabled", lambda: True)(), outer.counts, inner.counts)

"""Starts hpcprof in a Python that then runs its script just as it would have without.

No runpy stands between, so `sys.argv`, `sys.path`, `__main__` and tracebacks are the real ones.
"""

import os
import sys


def _boot() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path_importer_cache.pop(here, None)
    if "HPCPROF_BOOT" not in os.environ:
        return
    _, had_one, theirs = os.environ.pop("PYTHONPATH").partition(":")
    if had_one:
        os.environ["PYTHONPATH"] = theirs
    sys.path.append(os.path.realpath(here).rsplit("/", 3)[0])
    try:
        from hpcprof.measure import startup
    finally:
        sys.path.pop()
        del os.environ["HPCPROF_BOOT"]
    startup.boot()


_boot()
# The site's own, which this one hid. With none, `site` expects just the error that this raises.
del sys.modules["sitecustomize"]
__import__("sitecustomize")

"""Waiting for a condition, not for a time."""

import time

# Only a test that hangs should wait this long, however loaded the machine is.
PATIENCE_SEC = 240.0


def wait_until(condition, timeout=PATIENCE_SEC, *, what=None, poll_sec=0.05):
    """Call `condition` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            place = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(condition)
            raise TimeoutError(f"waited {timeout:g} s for {what or place}")
        time.sleep(poll_sec)
    return result

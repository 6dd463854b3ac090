"""Linux's `perf stat`, on this process, for one block."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterator, Sequence

from hpcprof.errors import HpcprofError

Counters = dict[str, float | None]

# perf counts for as long as its command runs. This command prints a line once counting has begun.
# It ends when it reads a line or when this process dies, so no perf is ever left behind.
_STOPWATCH = ("/bin/sh", "-c", "echo; read _")
_END_SEC = 10


@contextlib.contextmanager
def perf_stat(events: Sequence[str] = ()) -> Iterator[Counters]:
    """Yield a dict, which holds the counts by event once the block ends.

    `events` are perf's names; by default it chooses. `task-clock` is in milliseconds. A count is
    None where perf could not observe the event, as with `cycles` in most virtual machines.
    """
    names = [events] if isinstance(events, str) else events
    command = ["perf", "stat", "-x", ";", "-p", str(os.getpid())]
    try:
        perf = subprocess.Popen(
            [*command, *(f"--event={name}" for name in names), "--", *_STOPWATCH],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"LC_ALL": "C"},
            text=True,
        )
    except OSError as error:
        cause = "not installed" if isinstance(error, FileNotFoundError) else error.strerror
        raise HpcprofError(
            f"perf: {cause}; install your kernel's linux-perf, linux-tools or perf package"
        ) from None
    assert perf.stdout is not None
    counters: Counters = {}
    try:
        started = perf.stdout.readline() == "\n"
        if started:
            yield counters
    finally:
        report = _finish(perf)
        counters.update(_parse(report))
    if not started or not counters:
        raise HpcprofError(_explain(report))


def _finish(perf: "subprocess.Popen[str]") -> str:
    with perf:
        try:
            return perf.communicate("\n", timeout=_END_SEC)[1]
        except subprocess.TimeoutExpired:
            return f"it did not end within {_END_SEC} s"
        finally:
            perf.kill()


def _parse(report: str) -> Counters:
    counters: Counters = {}
    for match in re.finditer(r"^([\d.]+|<not \w+>);[^;\n]*;([^;\n]+);", report, re.MULTILINE):
        value, event = match.groups()
        number = None if value[0] == "<" else float(value) if "." in value else int(value)
        # perf adds ":u" by itself where it may count user space only.
        plain = event.removesuffix(":u")
        counters[event if plain in counters else plain] = number
    return counters


def _explain(report: str) -> str:
    if re.search("paranoid|permission|not permitted|access to performance", report, re.IGNORECASE):
        return (
            "perf: not allowed to count this process; "
            "it needs kernel.perf_event_paranoid at 2 or lower, or CAP_PERFMON"
        )
    cause = " ".join(report.partition("Usage:")[0].split())[:200] or "it gave no counts"
    return f"perf: {cause}; check that `perf stat true` works, and the events with `perf list`"

"""Setting the file probe up for a program that is about to start."""

import contextlib
from collections.abc import Callable

from hpcprof.record.launch import program as programs
from hpcprof.record.recorder.loop import Recorder
from hpcprof.store import facts
from hpcprof.system import proc
from hpcprof.wire import file_ledger


def prepare(recorder: Recorder | None, program: programs.Program) -> tuple[str, Callable[[], None]]:
    """Give the recorder a ledger. Returns what leads the probe to it, or "" if there is to be no
    probe, and a function to call just before exec."""
    ledger, reason = None, "switched off"
    if recorder and recorder.job.config.collectors["files"]:
        try:
            ledger = file_ledger.NewLedger()
            recorder.own_ledgers.append(ledger.fd)  # with no probe, the kernel's counts make a row
            reason = (programs.why_no_probe(program) or "").partition(";")[0]
        except OSError:
            reason = "`ulimit -v` or `ulimit -f` leaves no room for the counters"
    if recorder and reason:
        recorder.sheet.fact(facts.FILES_NOT_OBSERVED, reason)
    if reason or not ledger:
        return "", lambda: None

    def before_exec() -> None:
        with contextlib.suppress(*proc.GONE):
            ledger.note_exec(proc.io_bytes("self")[0])

    return ledger.setting, before_exec

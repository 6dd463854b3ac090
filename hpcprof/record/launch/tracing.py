"""Setting `--trace` up for a program that is about to start."""

from hpcprof.record.job.config import span_of
from hpcprof.record.recorder.loop import Recorder
from hpcprof.wire import trace_ledger


def prepare(recorder: Recorder) -> str:
    """Give the recorder a ledger. Returns what leads the program to it, or "" for no trace."""
    config = recorder.job.config
    if not config.trace or not recorder.claimed:
        return ""
    from_sec, to_sec = span_of(config.trace)
    span = recorder.start + from_sec, recorder.start + to_sec
    try:
        fd, setting = trace_ledger.create(*span, round(config.trace_mib * 2**20))
    except OSError:
        recorder.warnings.add("no trace is recorded: `ulimit -v` or `ulimit -f` leaves no room")
        return ""
    recorder.own_ledgers.insert(0, fd)  # first, as its collectors need the file ledger too
    return setting

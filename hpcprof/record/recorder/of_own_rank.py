"""The recorder of an own rank: one that the program has started itself. own_ranks.py starts it.

Its argument says what to record. Its stdin is a stream to the rank, which waits for the answer.
"""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from hpcprof.record.job.config import Config
from hpcprof.record.job.description import Job
from hpcprof.record.job.launchers import Launch
from hpcprof.record.outcome import STOPPING, Outcome, from_exit_code
from hpcprof.record.recorder.loop import Recorder
from hpcprof.record.recorder.of_session import wait_for_exit_code
from hpcprof.record.recorder.process_tree import ProcessTree
from hpcprof.store import facts
from hpcprof.system import proc
from hpcprof.wire import file_ledger, protocol

_PARENT_SEC = 0.5  # for the rank's parent to tell how it ended, once it has reaped it


def _watch(recorder: Recorder, pid: int, start_ticks: int) -> None:
    code, now = wait_for_exit_code(pid, start_ticks), time.monotonic()
    if code is None and not recorder.last_batch_sent.wait(_PARENT_SEC):
        with contextlib.suppress(OSError, ValueError):  # what the rank expected, as it began to end
            os.set_blocking(0, False)
            code = int(os.read(0, 16))
    recorder.note_end(Outcome(now) if code is None else from_exit_code(now, code))


def _note_stops(recorder: Recorder) -> None:
    """All signals are blocked here. They come to the job's group, or from the recorder above."""
    recorder.note_stop(signal.sigwait(STOPPING))


def _start_of(stat: proc.Stat) -> float:
    """On time.monotonic(). A rank's time counts from its process's start, as its CPU time does."""
    age_sec = time.clock_gettime(time.CLOCK_BOOTTIME) - stat.start_ticks / os.sysconf("SC_CLK_TCK")
    return time.monotonic() - max(age_sec, 0.0)


def _file_ledger(recorder: Recorder, pid: int, why_not: str | None) -> str:
    if not why_not:
        try:
            ledger = file_ledger.NewLedger()
        except OSError as error:
            why_not = f"there is no room for the counters ({error.strerror})"
        else:
            recorder.own_ledgers.append(ledger.fd)
            with contextlib.suppress(*proc.GONE):  # that is in the launcher's ledger, by file
                ledger.note_earlier(*proc.io_bytes(pid))
            return ledger.setting
    recorder.sheet.fact(facts.FILES_NOT_OBSERVED, why_not)
    return ""


def _record(order: dict[str, Any]) -> None:
    pid, launch, config = order["pid"], Launch(*order["launch"]), Config(*order["config"])
    stat = proc.stat(pid)
    with contextlib.suppress(OSError):  # the launcher may have bound the rank to some cores
        os.sched_setaffinity(0, os.sched_getaffinity(pid))
    job = Job(launch, config, order["command"], order["program"])
    recorder = Recorder(
        job, order["address"], Path(config.output or "") if order["takes_over"] else None
    )
    try:
        recorder.start = _start_of(stat)
        recorder.sheet.fact(facts.JOINED_AFTER_SEC, time.monotonic() - recorder.start)
        files = _file_ledger(recorder, pid, order["files_not_observed"])
        settings = recorder.settings()._replace(parent_of_python=stat.parent, own_rank_pid=pid)
        threading.Thread(target=_watch, args=(recorder, pid, stat.start_ticks), daemon=True).start()
        threading.Thread(target=_note_stops, args=(recorder,), daemon=True).start()
        answer = protocol.JoinAnswer(
            recorder.inbox.address, files, settings._asdict(), recorder.start_trace()
        )
        os.write(0, json.dumps(answer).encode() + b"\n")
        recorder.run(ProcessTree(pid), not_the_programs=os.getpid())
    except Exception as error:
        recorder.warnings.add(f"recording stopped ({type(error).__name__}: {error})")
    recorder.delivery.abandon_writer()


def main() -> None:
    try:
        _record(json.loads(sys.argv[1]))
    finally:
        os._exit(0)  # the rank takes a stream with no answer as a refusal


if __name__ == "__main__":
    main()

"""The recorder that a bare Session starts beside its program.

In lines of JSON, it gives its pid on stdout, takes a request on stdin, and answers it.
"""

import contextlib
import json
import os
import select
import sys
import threading
import time
from typing import Any

from hpcprof.errors import HpcprofError
from hpcprof.record.job import config as configs
from hpcprof.record.job import launchers
from hpcprof.record.job.description import Job
from hpcprof.record.outcome import Outcome, from_exit_code
from hpcprof.record.recorder.loop import Recorder
from hpcprof.record.recorder.process_tree import ProcessTree
from hpcprof.record.spawn import inherited_descriptors
from hpcprof.system import proc

_WATCH_MS = 250


def _job(request: dict[str, Any]) -> Job:
    config = configs.Config()
    if path := request["config"] or os.environ.get("HPCPROF_CONFIG"):
        from hpcprof.record.job.config_file import read_config  # PyYAML loads only for a file

        config = read_config(path)
    config = configs.apply_environment(config, os.environ)
    for key, text in request["settings"].items():
        config = configs.apply(config, f"Session: {key}", key, text)
    launch = launchers.detect(os.environ)
    if place := request["place"]:
        if (place["rank"], place["size"]) != (launch.rank, launch.size):
            launch = launch._replace(local_rank=place["rank"], local_size=None)
        launch = launch._replace(mixed=False, size_is_known=True, **place)
    return Job(launch, config, request["command"], request["program"])


def _answer(answer: dict[str, Any]) -> None:
    os.write(1, json.dumps(answer).encode() + b"\n")


def wait_for_exit_code(program_pid: int, start_ticks: int) -> int | None:
    """Wait for the program to die. Only a parent is told how, but a zombie shows it to all."""
    # The end of stdin is only a hint: forks hold it open, and exec or os.closerange close it.
    poll = select.poll()
    poll.register(0, select.POLLRDHUP)
    hinted = False
    with contextlib.suppress(*proc.GONE):
        while (stat := proc.stat(program_pid)).start_ticks == start_ticks:
            if stat.state == "Z" or (hinted and stat.is_exiting):
                return os.waitstatus_to_exitcode(stat.wait_status)
            if poll.poll(_WATCH_MS):
                poll.unregister(0)
                hinted = True
    return None


def _watch(recorder: Recorder, program_pid: int, start_ticks: int) -> None:
    code = wait_for_exit_code(program_pid, start_ticks)
    now = time.monotonic()
    recorder.note_end(Outcome(now) if code is None else from_exit_code(now, code))


def _record(request: dict[str, Any]) -> None:
    try:
        job = _job(request)
    except HpcprofError as error:
        _answer({"refusal": str(error)})
        return
    recorder = Recorder(job)
    try:
        tree = ProcessTree(request["pid"])
        with contextlib.suppress(Exception):  # the first tick reports a sampler's fault
            tree.count_from_now(os.getpid())
        watched = recorder, tree.root, proc.stat(tree.root).start_ticks
        threading.Thread(target=_watch, args=watched, daemon=True).start()
        _answer({"address": recorder.inbox.address, "settings": recorder.settings()._asdict()})
        recorder.run(tree, not_the_programs=os.getpid())
    except Exception as error:
        recorder.warnings.add(f"recording stopped ({type(error).__name__}: {error})")
    recorder.delivery.abandon_writer()


def main() -> None:
    try:
        for fd in inherited_descriptors():
            os.close(fd)
        # No child of the program's, which may wait until it has none, or count what they used.
        if pid := os.fork():
            _answer({"pid": pid})
        else:
            _record(json.loads(sys.stdin.buffer.readline()))
    finally:
        os._exit(0)  # the Session warns of a recorder that does not answer


if __name__ == "__main__":
    main()

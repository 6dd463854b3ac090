"""The job's time limit, which rank 0 asks Slurm for on behalf of all."""

import os
import threading
from collections.abc import Mapping

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.store.sheet import Sheet


class TimeLimit(Collector):
    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._times: list[str] = []
        # A busy controller takes seconds to answer, and ticks go on meanwhile.
        self._asking = threading.Thread(target=self._ask, args=(os.environ,), daemon=True)
        self._asking.start()

    def _ask(self, env: Mapping[str, str]) -> None:
        if "SLURM_JOB_END_TIME" in env and "SLURM_JOB_START_TIME" in env:  # from Slurm 23.02
            self._times = [env["SLURM_JOB_START_TIME"], env["SLURM_JOB_END_TIME"]]
            return
        import subprocess

        job_id = env["SLURM_JOB_ID"]
        quiet = {name: value for name, value in env.items() if not name.startswith("SQUEUE_")}
        try:
            answer = subprocess.run(
                ["squeue", "--noheader", "--jobs", job_id, "--format", "%A %l %S %e"],
                env=quiet | {"SLURM_TIME_FORMAT": "%s"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=20,
            )
        except (OSError, subprocess.SubprocessError):
            return  # no client here, as in a container
        # An array's first id lists all of its tasks. An unlimited job "ends" a year on.
        for fields in map(str.split, answer.stdout.splitlines()):
            if fields[:1] == [job_id] and "UNLIMITED" not in fields:
                self._times = fields[2:]

    def collect(self, tick: Tick) -> None:
        if tick.last:
            self._asking.join(0.2)
        if len(self._times) == 2 and all(text.isdecimal() for text in self._times):
            start, end = map(int, self._times)
            if end - start < 365 * 86_400:
                self.sheet.fact("time_limit", {"end_unix_sec": end, "limit_sec": end - start})

"""The writer's loop: take the gather's frames, follow the journals, flush, and close."""

import math
import os
import select
import time
from pathlib import Path

import numpy as np

from hpcprof.record.outcome import Closing
from hpcprof.store import framing, profile_writer, rundir
from hpcprof.store.merged import Merged
from hpcprof.store.snapshot import Snapshot
from hpcprof.store.table import Array, grown

ROUND_SEC = 0.4  # at least, between rounds of following and flushing
MAX_ROUND_SEC = 60.0
START_SEC = 5.0  # until then ranks are still arriving, so rounds do not wait for a tick
CORE_SHARE = 0.02  # rounds are spaced so that they take this much of a core
LAZY_ROUNDS = 8  # the journals are read once in so many rounds while the gather brings everything
LINGER_SEC = 3.0  # after rank 0's end, for the other ranks' last batches
_POLL_SEC = 0.005


class Writer:
    def __init__(self, directory: Path, pipe: int) -> None:
        self._directory = directory
        self._pipe = pipe
        self._unfinished = b""
        self._live: profile_writer.LiveProfile | None = None
        self._flushed: object = None
        self._heard: Array = np.zeros(0)  # by rank, when the gather last brought it
        self._gaps = 0
        self._followed = -math.inf
        self._lazy_rounds = 0
        # A job's second writer takes up what the first one left.
        earlier = Snapshot(directory / rundir.PROFILE, lazy=False)
        self._merged: Merged = earlier.merged
        self._earlier_cpu_sec = (
            0.0 if math.isnan(earlier.writer_cpu_sec) else earlier.writer_cpu_sec
        )

    def run(self) -> None:
        due = time.monotonic()
        while self._listen(due):
            started = time.process_time()
            self._follow_if_due()
            self._flush()
            pause = (time.process_time() - started) / CORE_SHARE
            due = time.monotonic() + min(max(pause, self._shortest_pause_sec()), MAX_ROUND_SEC)
        self._linger()
        self._close()

    def closing(self) -> Closing | None:
        status = self._merged.tables["status"].rows
        if not self._merged.whole or not len(status):
            return None
        failed = status[(status["exit_status"] != 0) | (status["exit_signal"] != 0)]
        ends = status["start_unix_sec"] + status["elapsed_sec"]
        if len(failed):
            row = failed[np.argmin(failed["start_unix_sec"] + failed["elapsed_sec"])]
        else:
            row = status[np.argmax(ends)]
        fullest = status[np.argmax(status["peak_bytes"])]
        return Closing(
            whole=True,
            elapsed_sec=float(ends.max() - status["start_unix_sec"].min()),  # as in the report
            peak_bytes=int(fullest["peak_bytes"]),
            status=int(row["exit_status"]),
            signal=int(row["exit_signal"]),
            peak_rank=int(fullest["rank"]),
            failed_rank=int(row["rank"]),
        )

    def _shortest_pause_sec(self) -> float:
        """Most rounds between two ticks find nothing, but the profile must not lag far behind."""
        status = self._merged.tables["status"].rows
        if not len(status) or status["elapsed_sec"].max() < START_SEC:
            return ROUND_SEC
        tick_sec = float(status["interval_sec"].min())
        return max(min(tick_sec, 1.0), tick_sec / 4, ROUND_SEC)

    def _listen(self, until: float) -> bool:
        """Take frames from the pipe. False at its end, which is that of rank 0."""
        while select.select([self._pipe], [], [], max(until - time.monotonic(), 0))[0]:
            data = os.read(self._pipe, 1 << 20)
            if not data:
                return False
            data = self._unfinished + data
            frames, done = framing.split(data)
            self._unfinished = data[done:]
            self._merged.add(frames, gathered=True)
            ranks = [rank for f in frames if (rank := framing.header(f).rank) < framing.MAX_RANKS]
            now = time.monotonic()
            if ranks:
                self._heard = grown(self._heard, max(ranks) + 1)
                self._heard[ranks] = now
            if now > until + _POLL_SEC:
                break
        return True

    def _follow_if_due(self) -> bool:
        self._merged.settle()
        lazy = self._lazy_rounds < LAZY_ROUNDS and self._gather_brings_all()
        lazy = lazy and time.monotonic() < self._followed + MAX_ROUND_SEC
        self._lazy_rounds = self._lazy_rounds + 1 if lazy else 0
        if not lazy:
            self._merged.follow()
            self._followed, self._gaps = time.monotonic(), self._merged.n_gaps
        return not lazy

    def _gather_brings_all(self) -> bool:
        """It has left no gap, and no rank that is still running is late."""
        merged = self._merged
        status = merged.tables["status"].rows
        status = status[status["rank"] < len(merged.ranks)]
        if merged.n_gaps != self._gaps or not 0 < len(merged.ranks) <= len(status):
            return False
        heard = grown(self._heard, len(merged.ranks))[status["rank"]]
        in_time = (heard > 0) & (time.monotonic() - heard < 1.25 * status["interval_sec"])
        return bool(np.all(in_time | (merged.ranks["ended"][status["rank"]] > 0)))

    def _flush(self) -> None:
        merged = self._merged
        version = merged.n_batches, merged.ranks.tobytes(), sum(merged.offsets.values())
        if version != self._flushed:
            if self._live is None:
                self._live = profile_writer.LiveProfile(merged, self._directory)
            self._live.flush(self._cpu_sec())
            self._flushed = version

    def _linger(self) -> None:
        merged = self._merged
        deadline = time.monotonic() + LINGER_SEC
        merged.follow()
        # This process may be killed from now on, and the gather's frames may be in no journal.
        if self._live is not None:
            self._flush()
        while not merged.whole and (now := time.monotonic()) < deadline:
            waited = LINGER_SEC - (deadline - now)
            time.sleep(min(max(_POLL_SEC, waited / 10), deadline - now))
            merged.follow()

    def _close(self) -> None:
        merged = self._merged
        if not merged.whole:
            # First: a rank that ends now either is in the read below or sees the mark.
            rundir.mark_writer_left(self._directory)
            merged.follow()
        if self._live is not None:
            self._flush()
        profile_writer.write_closed(merged, self._directory, self._cpu_sec)

    def _cpu_sec(self) -> float:
        return self._earlier_cpu_sec + time.process_time()

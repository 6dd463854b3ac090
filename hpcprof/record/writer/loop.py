"""The writer's loop: take the gather's frames, follow the journals, flush, and close."""

import contextlib
import json
import math
import os
import select
import time
from pathlib import Path

import numpy as np

from hpcprof.record.outcome import Closing
from hpcprof.record.writer.listing import save_line
from hpcprof.store import facts, framing, profile_writer, rundir
from hpcprof.store.merged import Merged
from hpcprof.store.plain_tables import MIRRORS
from hpcprof.store.snapshot import Snapshot
from hpcprof.text import parse_ranges

ROUND_SEC = 0.4  # at least, between rounds of following and flushing
MAX_ROUND_SEC = 60.0
START_SEC = 5.0  # until then ranks are still arriving, so rounds do not wait for a tick
CORE_SHARE = 0.02  # rounds are spaced so that they take this much of a core
LAZY_ROUNDS = 8  # the journals are read once in so many rounds while the gather brings everything
# Readers take from the journals what the profile lacks. So while those have every batch, the
# profile may lag by a share of the job's age: a little in the tables for plain HDF5 tools, which
# each round flushes, and more in the rest.
LAG_SHARE, MAX_LAG_SEC = 0.1, 5.0
RAW_LAG_SHARE, MAX_RAW_LAG_SEC = 0.5, 30.0
LINGER_SEC = 3.0  # after rank 0's end, for the other ranks' last batches
_POLL_SEC = 0.005
_PIPE_BYTES = 1 << 16
_MANY_RANKS = 64  # with more, closing is worth several cores
_LAST_READ_BYTES = 32 << 20  # a node's whole journal: its last batches make the others needless


class Writer:
    def __init__(self, directory: Path, pipe: int) -> None:
        self._directory = directory
        self._pipe = pipe
        self._unfinished = b""
        self._live: profile_writer.LiveProfile | None = None
        self._flushed: object = None
        self._heard: dict[int, float] = {}  # by rank, when the gather last brought it
        self._gaps = self._n_restarts = 0
        self._followed = -math.inf
        self._lazy_rounds = 0
        self._mirrored = 0  # batches
        self._started = self._raw_due = time.monotonic()
        self._is_journaled = False  # as far as is known, the journals have all that was gathered
        self._end = select.poll()
        self._end.register(pipe, select.POLLHUP)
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
            self._round()
            pause = (time.process_time() - started) / CORE_SHARE
            due = time.monotonic() + min(max(pause, self._shortest_pause_sec()), MAX_ROUND_SEC)
            if self._is_journaled:
                due = max(due, self._latest_round())
        ended_at = time.monotonic()
        if len(self._merged.ranks) > _MANY_RANKS:
            take_nodes_cpus(self._merged)
        self._linger()
        self._close()
        save_line(self._directory, self.closing(), time.monotonic() - ended_at)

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

    def _round(self) -> None:
        merged, now = self._merged, time.monotonic()
        self._follow_if_due()
        if self._is_journaled and self._end.poll(0):
            return  # the job is waiting for the closed profile
        is_outdated = merged.n_restarts != self._n_restarts
        if self._live is None or is_outdated or not self._is_journaled or now >= self._raw_due:
            self._flush()
            age_sec = now - self._started
            if age_sec > START_SEC:
                self._raw_due = now + min(RAW_LAG_SHARE * age_sec, MAX_RAW_LAG_SEC)
        elif merged.n_batches != self._mirrored:
            self._live.flush_mirrors()
        self._mirrored = merged.n_batches

    def _latest_round(self) -> float:
        if not any(len(self._merged.tables[name]) for name in MIRRORS):
            return self._raw_due
        now = time.monotonic()
        return now + min(LAG_SHARE * (now - self._started), MAX_LAG_SEC)

    def _shortest_pause_sec(self) -> float:
        """Most rounds between two ticks find nothing, but the profile must not lag far behind."""
        status = self._merged.tables["status"].rows
        if not len(status) or status["elapsed_sec"].max() < START_SEC:
            return ROUND_SEC
        tick_sec = float(status["interval_sec"].min())
        return max(min(tick_sec, 1.0), tick_sec / 4, ROUND_SEC)

    def _listen(self, until: float) -> bool:
        """Take frames from the pipe. False at its end, which is that of rank 0."""
        waiting: list[bytes] = []  # merged together, which takes far less time than one by one
        n_bytes, is_open = 0, True
        while select.select([self._pipe], [], [], max(until - time.monotonic(), 0))[0]:
            if not (data := os.read(self._pipe, _PIPE_BYTES)):
                is_open = False
                break
            data, now = self._unfinished + data, time.monotonic()
            frames, done = framing.split(data)
            self._unfinished = data[done:]
            for head in map(framing.header, frames):
                self._heard[head.rank] = now
                # A rank that cannot write its journal sends everything each time.
                if head.flags & framing.CHECKPOINT == framing.WITH_SERIES:
                    self._is_journaled, until = False, min(until, now + ROUND_SEC)
            waiting += frames
            if (n_bytes := n_bytes + done) > _PIPE_BYTES:
                self._merged.add(waiting, gathered=True)
                waiting, n_bytes = [], 0
            if now > until + _POLL_SEC:
                break
        self._merged.add(waiting, gathered=True)
        return is_open

    def _follow_if_due(self) -> bool:
        has_all_ranks = 0 < len(self._merged.ranks) <= len(self._merged.tables["status"])
        tables = MIRRORS if self._is_journaled and has_all_ranks else None
        self._merged.settle(tables)
        lazy = self._lazy_rounds < LAZY_ROUNDS and self._gather_brings_all()
        lazy = lazy and time.monotonic() < self._followed + MAX_ROUND_SEC
        self._lazy_rounds = self._lazy_rounds + 1 if lazy else 0
        if not lazy:
            self._merged.follow(tables, should_stop=lambda: bool(self._end.poll(0)))
            self._is_journaled = self._merged.is_journaled
            self._followed, self._gaps = time.monotonic(), self._merged.n_gaps
        return not lazy

    def _gather_brings_all(self) -> bool:
        """It has left no gap, and no rank that is still running is late."""
        merged = self._merged
        if not self._heard:
            return False
        status = merged.tables["status"].rows
        status = status[status["rank"] < len(merged.ranks)]
        if merged.n_gaps != self._gaps or not 0 < len(merged.ranks) <= len(status):
            return False
        heard = np.array([self._heard.get(rank, 0.0) for rank in status["rank"].tolist()])
        in_time = (heard > 0) & (time.monotonic() - heard < 1.25 * status["interval_sec"])
        return bool(np.all(in_time | (merged.ranks["ended"][status["rank"]] > 0)))

    def _flush(self) -> None:
        merged = self._merged
        merged.settle()
        version = merged.n_batches, merged.ranks.tobytes(), sum(merged.offsets.values())
        if version != self._flushed:
            if self._live is None or merged.n_restarts != self._n_restarts:
                self._n_restarts = merged.n_restarts
                self._live = profile_writer.LiveProfile(merged, self._directory)
            self._live.flush(self._cpu_sec())
            self._flushed = version

    def _linger(self) -> None:
        merged = self._merged
        deadline = time.monotonic() + LINGER_SEC
        self._follow_and_secure()
        while not merged.whole and (now := time.monotonic()) < deadline:
            waited = LINGER_SEC - (deadline - now)
            time.sleep(min(max(_POLL_SEC, waited / 10), deadline - now))
            merged.follow(block_bytes=_LAST_READ_BYTES)

    def _close(self) -> None:
        merged = self._merged
        if not merged.whole:
            # First: a rank that ends now either is in the read below or sees the mark.
            rundir.mark_writer_left(self._directory)
            self._follow_and_secure()
        profile_writer.write_closed(merged, self._directory, self._cpu_sec)

    def _follow_and_secure(self) -> None:
        """This process may now be killed at any time, so flush what is in no journal."""
        self._merged.follow(block_bytes=_LAST_READ_BYTES)
        if self._live is not None and not self._merged.is_journaled:
            self._flush()

    def _cpu_sec(self) -> float:
        return self._earlier_cpu_sec + time.process_time()


def take_nodes_cpus(merged: Merged) -> None:
    """The writer was bound with rank 0. As the job ends, let it run where this node's ranks did."""
    status, known = merged.tables["status"].rows, merged.tables["facts"].rows
    hosts = merged.translate(status["rank"], status["host"])
    here = np.zeros(len(merged.ranks), bool)
    here[status["rank"]] = hosts == hosts[np.argmin(status["rank"])] if len(status) else False
    known = known[here[known["rank"]]]
    keys, values = (merged.translate(known["rank"], known[c]).tolist() for c in ("key", "value"))
    cpus = os.sched_getaffinity(0)
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        for key, value in zip(keys, values, strict=True):
            if merged.texts[key] == facts.CPUS:
                cpus.update(parse_ranges(json.loads(merged.texts[value])["allowed"]))
        os.sched_setaffinity(0, cpus)

"""`load` and `Run`: a running, killed or finished run as tables."""

import time
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpcprof.analysis.findings import Finding, find, verdict
from hpcprof.analysis.grouping import Forest
from hpcprof.analysis.records import Records
from hpcprof.analysis.state import ending, places, scheduler
from hpcprof.analysis.state.conditions import RUNNING, UNRESPONSIVE, conditions
from hpcprof.analysis.state.ending import Ending
from hpcprof.analysis.state.hang import Hang, find_hang
from hpcprof.analysis.state.steady import Steady, steady_part
from hpcprof.analysis.submission import Submission, submission
from hpcprof.analysis.tables import mpi, ranks, regions, series, stacks
from hpcprof.analysis.tables.efficiency import Efficiency, efficiency, why_unobserved
from hpcprof.analysis.tables.ranks import OwnCost
from hpcprof.analysis.thresholds import DEFAULTS
from hpcprof.errors import HpcprofError
from hpcprof.store.snapshot import Snapshot

_ASK_EVERY_SEC = 30.0  # a live view must not pester the scheduler


class RunAnalysis:
    """A run's tables, as pandas DataFrames, each worked out when it is first asked for.

    A figure that was not observed is NaN or None, never 0. A table with no rows keeps its columns.
    `mean_sec`, `min_sec`, `max_sec` and `max_rank` in a merged table are over the `n_ranks` ranks
    that have that row. Tables are shared between callers: copy one before changing it.
    """

    def __init__(self, snapshot: Snapshot, thresholds: Mapping[str, float] | None = None) -> None:
        for name in thresholds or {}:
            if name not in DEFAULTS:
                raise HpcprofError(f"{name}: no such threshold; choose from {', '.join(DEFAULTS)}")
        self._snapshot = snapshot
        self._thresholds = dict(thresholds or {})
        self._parsed_facts: dict[int, Any] = {}
        self._asked: tuple[float, scheduler.Word | None] = (-np.inf, None)

    def refresh(self) -> bool:
        """Read what is new, and say if there was any. The state may change without: time passes."""
        changed: bool = self._snapshot.refresh()
        for name, member in vars(RunAnalysis).items():
            if isinstance(member, cached_property) and (changed or name not in _FROM_RECORDS_ALONE):
                vars(self).pop(name, None)
        return changed

    # The job

    @property
    def directory(self) -> Path:
        """Where the run is kept."""
        return self._snapshot.directory

    @property
    def n_ranks(self) -> int:
        """The ranks that were launched, whether or not they reported."""
        return self._records.n_ranks

    @property
    def gather(self) -> str:
        """`"mpi"` if batches reached the writer through mpi4py, else `"journal"`."""
        return "mpi" if self._snapshot.gathered else "journal"

    @cached_property
    def info(self) -> dict[str, Any]:
        """The job: command, program, directory (the working one), user, start (a datetime), hosts
        (by rank), launcher, launch_id, job (Slurm's), mpi_library, versions, config, labels,
        environment, time_limit (end_unix_sec, limit_sec) and warnings."""
        job = self.fact("job", {})
        hosts = dict(zip(self._status["rank"].tolist(), self._status["host"].tolist(), strict=True))
        start = self._status["start_unix_sec"].min()
        warnings = (text for texts in self.facts("warnings").values() for text in texts)
        texts = ("command", "program", "directory", "user", "launcher", "launch_id")
        return {
            **{key: job.get(key) for key in texts},
            "start": None if pd.isna(start) else datetime.fromtimestamp(start).astimezone(),
            "hosts": [hosts.get(rank) for rank in range(self.n_ranks)],
            "job": job.get("slurm"),
            "mpi_library": self.fact("mpi", {}).get("library"),
            **{key: job.get(key) or {} for key in ("versions", "config", "labels", "environment")},
            "time_limit": self.fact("time_limit"),
            "warnings": list(dict.fromkeys(warnings)),
        }

    def facts(self, key: str) -> dict[int, Any]:
        """By rank, the value of one of the facts in docs/formats.md."""
        return self._records.facts(key)

    def fact(self, key: str, default: Any = None) -> Any:
        """A fact's value on the lowest rank that has it."""
        return self._records.fact(key, default)

    @cached_property
    def thresholds(self) -> dict[str, float]:
        """The thresholds in force."""
        return {**DEFAULTS, **(self.info["config"].get("thresholds") or {}), **self._thresholds}

    @cached_property
    def elapsed_sec(self) -> float | None:
        """From the first rank's start to the last tick of any."""
        span = self._status["seen_unix_sec"].max() - self._status["start_unix_sec"].min()
        return None if pd.isna(span) else float(span)

    # Its state

    @cached_property
    def ending(self) -> Ending:
        """`state` and `end_reason` with their evidence: message, ranks, elapsed_sec, traceback."""
        if self.ranks.empty:
            age_sec = time.time() - self.directory.stat().st_mtime
            return ending.without_ranks(age_sec, self._snapshot.closed)
        found = ending.ending(self._records, self.ranks, self.mpi_status, self._conditions[1])
        if found.state == "complete" and self.partial and not self._snapshot.closed:
            silence_sec = time.time() - float(self.ranks["seen_unix_sec"].max())
            return ending.awaiting(self.missing_ranks, silence_sec) or found
        return found

    @property
    def state(self) -> str:
        """`"running"`, `"complete"`, `"failed"` (its own error) or `"killed"` (from outside, or
        lost). A run has failed as soon as one rank has, even while others go on: see `is_live`."""
        return self.ending.state

    @property
    def end_reason(self) -> str | None:
        """None, or "exit-status", "exception", "abort", "signal", "time-limit", "memory-limit"
        or "unknown"."""
        return self.ending.reason

    @property
    def is_live(self) -> bool:
        """Whether any rank may still be running."""
        live = self.ranks["condition"].isin([RUNNING, UNRESPONSIVE]).any()
        return bool(live) or self.state == "running"

    @cached_property
    def missing_ranks(self) -> tuple[int, ...]:
        """The ranks that never reported. No table has a row for them."""
        return tuple(np.setdiff1d(np.arange(self.n_ranks), self._status["rank"]).tolist())

    @property
    def partial(self) -> bool:
        """Whether ranks are missing."""
        return bool(self.missing_ranks)

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Where each rank that has not ended well is, or was last: rank, host, condition, path and
        region_sec; call, site, peer (-1 unknown, -2 any source) and call_sec; line and line_sec;
        for_sec (the innermost of the three); and its memory. Texts are empty where none applies."""
        return places.positions(
            self._records, self.ranks, self._operations, self.mpi_status, self.memory
        )

    @cached_property
    def places(self) -> pd.DataFrame:
        """`positions` with ranks in the same place as one row, the rarest first: ranks (a tuple),
        condition, path, call, site, line, n_ranks, peers, and the most of for_sec, rss_bytes,
        peak_bytes, node_rss_bytes and node_peak_bytes, beside limit_bytes."""
        return places.places(self.positions)

    @cached_property
    def hang(self) -> Hang | None:
        """Ranks that are stuck, or were when killed: kind, ranks, waits_for, for_sec, message."""
        return find_hang(self._records, self.ranks, self.positions, self.thresholds["hang_sec"])

    # What to change

    @cached_property
    def findings(self) -> list[Finding]:
        """Most costly first: kind, ranks, host, message, advice, cost_sec and core_hours."""
        return find(self)

    @cached_property
    def verdict(self) -> str | None:
        """What the findings leave unsaid: a death, too short a run, or that nothing stands out."""
        return verdict(self)

    @cached_property
    def submission(self) -> Submission | None:
        """After a run under Slurm, what to ask for next: lines, requests, is_lower_bound."""
        return submission(self)

    @cached_property
    def steady(self) -> Steady | None:
        """The part past start-up, which findings judge. None if it is too short."""
        return steady_part(self)

    # Ranks

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """A row per rank: rank, condition ("running", "ended", "unresponsive" or "lost"), the
        columns of `schema.Status`, seen_unix_sec, cpu_percent, work_sec, mpi_init_sec,
        mpi_finalize_sec, mpi_span_sec, mpi_wait_sec, mpi_end_sec (when MPI_Finalize began),
        cpus ("0-3"), n_cpus, host_cpus and limit_bytes (the node's). work_sec is the MPI span, or
        else elapsed_sec, less wait_sec."""
        frame = self._status.copy()
        frame.insert(2, "condition", self._conditions[0])
        return frame

    @cached_property
    def efficiency(self) -> Efficiency | None:
        """.parallel, .load_balance and .communication; None where waiting is not observed."""
        return efficiency(self._records, self._status)

    @cached_property
    def waiting_not_observed(self) -> str | None:
        """Why there is no `efficiency`."""
        return why_unobserved(self._records, self._status)

    @cached_property
    def memory(self) -> pd.DataFrame:
        """rank, estimate_bytes, peak_bytes, rss_bytes, is_lower_bound (the estimate), host,
        node_peak_bytes and node_rss_bytes (sums over the host), limit_bytes, limit_source."""
        return ranks.memory(self._records, self._status)

    @cached_property
    def resources(self) -> pd.DataFrame:
        """By rank and time: rank, elapsed_sec, cpu_percent, rss_bytes, gpu_memory_bytes, and the
        totals so far cpu_sec, runnable_sec, wait_sec, read_bytes, write_bytes and gpu_busy_sec."""
        return series.resources(self._records)

    @cached_property
    def gpus(self) -> pd.DataFrame:
        """Per rank and device: rank, the columns of `schema.Gpu`, busy_percent, power_watts."""
        return ranks.gpus(self._records)

    @cached_property
    def own_cost(self) -> OwnCost:
        """What hpcprof took: cpu_sec, writer_cpu_sec, cpu_share, rss_bytes, dropped_records."""
        return ranks.own_cost(self._status, self._snapshot.writer_cpu_sec)

    # Regions

    @cached_property
    def operations(self) -> pd.DataFrame:
        """Per rank and call path: rank, operation, path, counts, time_sec (inclusive), self_sec,
        wait_sec, work_sec; per entry min_sec, max_sec, p50_sec, p90_sec, p99_sec, memory_mb (mean
        change) and memory_peak_bytes; open_sec, is_wait, task_no, depth; and node and parent, as in
        `call_tree`. A path joins names with "/", and a backslash escapes one inside a name."""
        return regions.with_percentiles(self._records, self._operations)

    @cached_property
    def call_tree(self) -> pd.DataFrame:
        """Call paths over all ranks, depth first, the costliest first: node, parent (a node or -1),
        depth, operation, path, counts (summed), n_ranks, mean_sec, min_sec, max_sec, max_rank; the
        means self_sec, work_sec and wait_sec; max_work_sec, max_work_rank, max_rank_wait_sec (what
        max_rank waited), memory_peak_bytes, is_wait."""
        return regions.call_tree(self._operations)

    # MPI

    @cached_property
    def mpi(self) -> pd.DataFrame:
        """Per rank and call: rank, call ("MPI_Send"), counts, time_sec, bytes_sent."""
        return mpi.calls_by_rank(self._records, "call")

    @cached_property
    def mpi_sites(self) -> pd.DataFrame:
        """Per rank, call and site: rank, call, site, counts, time_sec, bytes_sent."""
        return mpi.calls_by_rank(self._records, "call", "site")

    @cached_property
    def mpi_summary(self) -> pd.DataFrame:
        """Per call, the costliest first: call; the sums counts, time_sec and bytes_sent; n_ranks,
        mean_sec, min_sec, max_sec, max_rank."""
        return mpi.calls_over_ranks(self._records, "call")

    @cached_property
    def mpi_site_summary(self) -> pd.DataFrame:
        """As `mpi_summary`, per call and site."""
        return mpi.calls_over_ranks(self._records, "call", "site")

    @cached_property
    def mpi_sizes(self) -> pd.DataFrame:
        """rank, call, low_bytes, counts: messages from low_bytes to just under twice that."""
        return self._records.frame("mpi_sizes")

    @cached_property
    def mpi_peers(self) -> pd.DataFrame:
        """The communication matrix, sparse: rank, peer (a world rank), messages, bytes_sent."""
        return self._records.frame("mpi_peers")

    @cached_property
    def mpi_status(self) -> pd.DataFrame:
        """Per rank where MPI was seen: rank, world_rank, world_size, stage, abort_code,
        abort_elapsed_sec, quiet_sec, init_sec, finalize_sec, span_sec, wait_sec."""
        return mpi.status(self._records)

    # Phases, scalars and tasks

    @cached_property
    def phases(self) -> pd.DataFrame:
        """Per rank and phase: rank, phase, epochs, time_sec, samples, rate (the mean over epochs),
        sustained_rate. Rates are NaN for a phase that counts no samples."""
        return series.phases(self._records)

    @cached_property
    def epochs(self) -> pd.DataFrame:
        """rank, phase, epoch, elapsed_sec (at its end), time_sec, samples, rate. May be thinned."""
        return series.epochs(self._records)

    @cached_property
    def rates(self) -> pd.DataFrame:
        """Per phase: phase, n_ranks, epochs, time_sec (the slowest rank's), samples, rate (as
        published: the ranks' means, summed), sustained_rate (all samples over time_sec)."""
        return series.rates(self.phases)

    @cached_property
    def scalars(self) -> pd.DataFrame:
        """Logged values: rank, key, index, elapsed_sec, value. May be thinned."""
        return series.scalars(self._records)

    @cached_property
    def scalar_totals(self) -> pd.DataFrame:
        """Per rank and key, over all values: rank, key, counts, total, minimum, maximum, last."""
        return self._records.frame("scalar_totals")

    @cached_property
    def scalar_summary(self) -> pd.DataFrame:
        """Per key: key, n_ranks, counts, mean, total, minimum, maximum, last (the ranks' mean)."""
        return series.scalar_summary(self.scalar_totals)

    @cached_property
    def tasks(self) -> pd.DataFrame:
        """rank, taskname, task_no, weight, duration, received, mem_gb. May be thinned."""
        return series.tasks(self._records)

    @cached_property
    def task_summary(self) -> pd.DataFrame:
        """Per name, over all of its tasks: taskname, counts, time_sec, mean_sec, std_sec, min_sec,
        max_sec, max_over_mean, received, mem_gb (the highest)."""
        return series.task_summary(self._records.frame("task_totals", "received"))

    # Python

    @cached_property
    def stacks(self) -> pd.DataFrame:
        """Each rank's sampled stacks: rank, node and parent (as in `stack_tree`), function, file,
        line, and the node's own work_sec and wait_sec."""
        return stacks.stacks(self._records, self._stack_forest)

    @cached_property
    def n_sampled_ranks(self) -> int:
        """The ranks that have stacks. Divide by this to make the sums below per rank."""
        return len(pd.unique(self._records.table("stacks")["rank"]))

    @cached_property
    def stack_tree(self) -> pd.DataFrame:
        """The stacks summed over ranks, parents first: node, parent (-1 at the top), depth,
        function, file, line, work_sec, wait_sec, and with callees total_{work,wait}_sec."""
        return stacks.stack_tree(self._records, self._stack_forest)

    @cached_property
    def hot_functions(self) -> pd.DataFrame:
        """Summed over ranks, hottest first: function, file, work_sec, wait_sec, self_sec (both),
        time_sec (with callees), share (self_sec of all sampled), max_work_sec, max_work_rank."""
        keys = ("function", "file")
        return stacks.hot_spots(self._records, self._stack_forest, self.stack_tree, *keys)

    @cached_property
    def hot_lines(self) -> pd.DataFrame:
        """As `hot_functions`, per line."""
        keys = ("function", "file", "line")
        return stacks.hot_spots(self._records, self._stack_forest, self.stack_tree, *keys)

    @cached_property
    def functions(self) -> pd.DataFrame:
        """cProfile's top functions on each rank: rank, where, counts, self_sec, time_sec."""
        return self._records.frame("functions")

    @cached_property
    def function_summary(self) -> pd.DataFrame:
        """`functions` summed, the costliest first: where, n_ranks, counts, self_sec, time_sec."""
        return stacks.function_summary(self.functions)

    # What the tables share

    @property
    def records(self) -> Records:
        """The stored tables as they are, for analyses that need only a few of their rows."""
        return self._records

    @cached_property
    def _records(self) -> Records:
        return Records(self._snapshot, self._parsed_facts)

    @cached_property
    def _status(self) -> pd.DataFrame:
        return ranks.overview(self._records, self.mpi_status)

    @cached_property
    def _operations(self) -> pd.DataFrame:
        return regions.operations(self._records)

    @cached_property
    def _stack_forest(self) -> Forest:
        return stacks.merge_stacks(self._records)

    @cached_property
    def _conditions(self) -> tuple[np.ndarray, scheduler.Word | None]:
        return conditions(self._records, self._status, time.time(), self._ask_scheduler)

    def _ask_scheduler(self) -> scheduler.Word | None:
        when, word = self._asked
        if time.monotonic() - when > _ASK_EVERY_SEC:
            start = float(self._status["start_unix_sec"].min())
            word = scheduler.ask(self.fact("job", {}), start) or word
            self._asked = time.monotonic(), word
        return word


# The costly ones that stay true while nothing new is read.
_FROM_RECORDS_ALONE = frozenset(
    {"_records", "_status", "_operations", "_stack_forest", "operations", "call_tree", "resources"}
)

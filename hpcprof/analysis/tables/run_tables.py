"""The first layer of a `Run`: the job, and the tables of every reader in this package."""

import importlib
import os
import pkgutil
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hpcprof.analysis.records import READERS, Reader, Records
from hpcprof.analysis.tables import native
from hpcprof.analysis.tables.efficiency import Efficiency, efficiency, why_unobserved
from hpcprof.analysis.tables.ranks import OwnCost, overview, own_cost
from hpcprof.analysis.thresholds import DEFAULTS
from hpcprof.analysis.waiting.split import split
from hpcprof.errors import HpcprofError
from hpcprof.store import facts
from hpcprof.store.snapshot import Snapshot


class RunTables:
    def __init__(self, snapshot: Snapshot, thresholds: Mapping[str, float] | None = None) -> None:
        for name in thresholds or {}:
            if name not in DEFAULTS:
                raise HpcprofError(f"{name}: no such threshold; choose from {', '.join(DEFAULTS)}")
        self._snapshot = snapshot
        self._thresholds = dict(thresholds or {})
        self.records = Records(snapshot)  # the stored tables as they are

    if TYPE_CHECKING:

        def __getattr__(self, reader: str) -> pd.DataFrame: ...

    def refresh(self) -> bool:
        """Read what is new, and say if there was any. The state may change without: time passes."""
        if changed := self._snapshot.refresh():
            self.records = Records(self._snapshot, self.records)
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)
        return changed

    @property
    def directory(self) -> Path:
        """Where the run is kept."""
        return self._snapshot.directory

    @property
    def n_ranks(self) -> int:
        """The ranks that were launched, whether or not they reported."""
        return self.records.n_ranks

    @property
    def gather(self) -> str:
        """`"mpi"` if batches reached the writer through mpi4py, else `"journal"`."""
        return "mpi" if self._snapshot.gathered else "journal"

    @cached_property
    def info(self) -> dict[str, Any]:
        """The job: command, program, directory (the working one), user, start (a datetime), hosts
        (by rank), launcher, launch_id, job (Slurm's), mpi_library, versions, config, labels,
        environment, time_limit (end_unix_sec, limit_sec) and warnings."""
        job, ranks = self.records.fact(facts.JOB) or facts.JobFact(), overview(self.records)
        hosts = dict(zip(ranks["rank"].tolist(), ranks["host"].tolist(), strict=True))
        start = ranks["start_unix_sec"].min()
        warnings = [text for texts in self.records.facts(facts.WARNINGS).values() for text in texts]
        texts = ("command", "program", "directory", "user", "launcher", "launch_id")
        groups = ("versions", "config", "labels", "environment")
        return {
            **{key: getattr(job, key) for key in texts},
            "start": None if pd.isna(start) else datetime.fromtimestamp(start).astimezone(),
            "hosts": [hosts.get(rank) for rank in range(self.n_ranks)],
            "job": job.slurm,
            "mpi_library": (self.records.fact(facts.MPI) or facts.MpiLibrary()).library,
            **{key: getattr(job, key) or {} for key in groups},
            "time_limit": self.fact(facts.TIME_LIMIT),
            "warnings": [*self._snapshot.merged.warnings(), *dict.fromkeys(warnings)],
        }

    def facts(self, key: str) -> dict[int, Any]:
        """By rank, the value of one of the facts in docs/formats.md."""
        return self.records.stored_facts(key)

    def fact(self, key: str, default: Any = None) -> Any:
        """A fact's value on the lowest rank that has it."""
        return next(iter(self.facts(key).values()), default)

    @cached_property
    def thresholds(self) -> dict[str, float]:
        """The thresholds in force."""
        return {**DEFAULTS, **(self.info["config"].get("thresholds") or {}), **self._thresholds}

    @cached_property
    def elapsed_sec(self) -> float | None:
        """From the first rank's start to the last tick of any."""
        ranks = overview(self.records)
        span = ranks["seen_unix_sec"].max() - ranks["start_unix_sec"].min()
        return None if pd.isna(span) else float(span)

    @cached_property
    def missing_ranks(self) -> tuple[int, ...]:
        """The ranks that never reported. No table has a row for them."""
        n_rows = np.bincount(overview(self.records)["rank"], minlength=self.n_ranks)
        return tuple(np.flatnonzero(n_rows[: self.n_ranks] == 0).tolist())

    @property
    def partial(self) -> bool:
        """Whether ranks are missing."""
        return bool(self.missing_ranks)

    @property
    def efficiency(self) -> Efficiency | None:
        """.parallel, .load_balance and .communication, with its factors .serialisation and
        .transfer; None where waiting is not observed."""
        return efficiency(self.records)

    @property
    def waiting_not_observed(self) -> str | None:
        """Why there is no `efficiency`."""
        return why_unobserved(self.records)

    @property
    def delays_not_observed(self) -> str | None:
        """Why waiting is not told from transfer, so that there are no `delays`."""
        return split(self.records).why_not

    @cached_property
    def own_cost(self) -> OwnCost:
        """What hpcprof took: cpu_sec, writer_cpu_sec, cpu_share, rss_bytes, dropped_records."""
        return own_cost(overview(self.records), self._snapshot.writer_cpu_sec)

    @cached_property
    def n_sampled_ranks(self) -> int:
        """The ranks that have stacks. Divide by this to make the sums of stacks per rank."""
        ranks = pd.unique(self.records.table("stacks")["rank"])
        return len(np.union1d(ranks, native.sampled_ranks(self.records)))

    @property
    def native_not_observed(self) -> str | None:
        """Why there are no native samples, and what to change. If `native_ranks` has rows, why some
        threads or the end of the run lack them."""
        return native.why_not_observed(self.records)


def _attribute(read: Reader) -> property:
    return property(lambda run: read(run.records), doc=read.__doc__)


for _module in pkgutil.iter_modules([os.path.dirname(__file__)]):
    importlib.import_module(f"{__package__}.{_module.name}")
for _name, _read in READERS.items():
    setattr(RunTables, _name, _attribute(_read))

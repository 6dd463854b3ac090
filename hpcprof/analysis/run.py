"""The last layer of a `Run`: what to change. Below it are `RunState` and `RunTables`."""

from functools import cached_property

import pandas as pd

from hpcprof.analysis.budget import categories, over_time, places
from hpcprof.analysis.findings import Finding, find, verdict
from hpcprof.analysis.findings.evidence.cores import reserved_cores
from hpcprof.analysis.job_size import JobSize, job_size
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.submission import Submission, submission


class RunAnalysis(RunState):
    @cached_property
    def time_budget(self) -> pd.DataFrame:
        """Each rank's elapsed time in categories that do not overlap: rank, category, time_sec."""
        return categories.time_budget(self.records)

    @property
    def budget_summary(self) -> pd.DataFrame:
        """Per category: category, time_sec (of all ranks), share, mean_sec, min_sec, max_sec,
        max_rank."""
        return categories.summary(self.records)

    @property
    def budget_places(self) -> pd.DataFrame:
        """Where each category's time went, the most first: category, place, time_sec (of all
        ranks), share (of all their time). A category's rows add up to it."""
        return places.budget_places(self.records)

    @cached_property
    def budget_over_time(self) -> pd.DataFrame:
        """`time_budget` in equal stretches, counted from the first rank's start: rank, start_sec,
        end_sec, category, time_sec."""
        return over_time.budget_over_time(self.records)

    @cached_property
    def findings(self) -> list[Finding]:
        """Most costly first: kind, ranks, host, message, advice, cost_sec, core_hours, and
        claimed_sec, the part of `time_budget` that it explains."""
        return find(self)

    @cached_property
    def verdict(self) -> str | None:
        """What the findings leave unsaid: a death, too short a run, or that nothing stands out."""
        return verdict(self, self.findings)

    @cached_property
    def core_hours(self) -> float | None:
        """The elapsed time on all the cores that were set aside for the ranks that reported."""
        if self.elapsed_sec is None:
            return None
        return float(reserved_cores(self).sum()) * self.elapsed_sec / 3600

    @cached_property
    def submission(self) -> Submission | None:
        """After a run under Slurm, what to ask for next: lines, requests, is_lower_bound."""
        return submission(self)

    @cached_property
    def job_size(self) -> JobSize | None:
        """Whether fewer ranks would cost less: is_advised, n_ranks, n_nodes, elapsed_sec,
        core_hours, saved_share, lines, assumption. None where the run cannot tell."""
        return job_size(self)

"""The last layer of a `Run`: what to change. Below it are `RunState` and `RunTables`."""

from functools import cached_property

from hpcprof.analysis.findings import Finding, find, verdict
from hpcprof.analysis.findings.cores import reserved_cores
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.submission import Submission, submission


class RunAnalysis(RunState):
    @cached_property
    def findings(self) -> list[Finding]:
        """Most costly first: kind, ranks, host, message, advice, cost_sec and core_hours."""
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

"""The last layer of a `Run`: what to change. Below it are `RunState` and `RunTables`."""

from functools import cached_property

from hpcprof.analysis.findings import Finding, find, verdict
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
    def submission(self) -> Submission | None:
        """After a run under Slurm, what to ask for next: lines, requests, is_lower_bound."""
        return submission(self)

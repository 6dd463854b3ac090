"""`load` and `Run`: the public face of a running, killed or finished run."""

import os
from collections.abc import Mapping

from hpcprof.analysis.across_runs.job_ids import locate
from hpcprof.analysis.run import RunAnalysis
from hpcprof.store.snapshot import find_run, read_run


class Run(RunAnalysis):
    """A run's tables, as pandas DataFrames, each worked out when it is first asked for.

    A figure that was not observed is NaN or None, never 0. A table with no rows keeps its columns.
    `mean_sec`, `min_sec`, `max_sec` and `max_rank` in a merged table are over the `n_ranks` ranks
    that have that row. Tables are shared between callers: copy one before changing it.
    """

    def __repr__(self) -> str:
        reason = f" ({self.end_reason})" if self.end_reason else ""
        return f"<hpcprof.Run {str(self.directory)!r}: {self.n_ranks} ranks, {self.state}{reason}>"

    def _repr_html_(self) -> str:
        from hpcprof.views.page.notebook import summary

        return summary(self)


def load(
    path: str | os.PathLike[str] | None = None, thresholds: Mapping[str, float] | None = None
) -> Run:
    """Read a run directory, or with no path the newest under `hpcprof-runs/`. Nothing is written.

    A Slurm job id, such as "4711", stands for that job's run, if no file has that name.
    `thresholds` override those that the run was configured with, which override the defaults.
    """
    return Run(read_run(find_run(locate(path))), thresholds)

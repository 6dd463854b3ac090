"""What a run's profile or journals add to its summaries."""

import math
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hpcprof.analysis.across_runs.rank_summaries import PhaseFigures, RankSummary
from hpcprof.analysis.across_runs.result_tree import RunFiles
from hpcprof.errors import HpcprofError
from hpcprof.store.schema import NAN

if TYPE_CHECKING:
    from hpcprof.analysis.run import RunAnalysis


@dataclass(frozen=True)
class Identity:
    """Empty for a run that has only summaries."""

    labels: dict[str, str] = field(default_factory=dict)
    program: str = ""
    launch_id: str | None = None
    state: str = ""
    n_ranks: int | None = None
    elapsed_sec: float | None = None
    stand_ins: dict[int, RankSummary] = field(default_factory=dict)  # if there is no summary at all


def identify(files: RunFiles, skip_epochs: int, notes: list[str]) -> Identity:
    if not files.has_profile:
        return Identity()
    from hpcprof.analysis.run import (
        RunAnalysis,  # other programs' trees need neither pandas nor HDF5
    )
    from hpcprof.store.snapshot import read_run

    try:
        run = RunAnalysis(read_run(files.directory))
        if not run.n_ranks:
            return Identity()
        return Identity(
            labels={key: str(value) for key, value in run.info["labels"].items()},
            program=os.path.basename(run.info["program"] or ""),
            launch_id=run.info["launch_id"],
            state=run.state,
            n_ranks=run.n_ranks,
            elapsed_sec=run.elapsed_sec,
            stand_ins={} if files.summaries else _from_totals(run, skip_epochs),
        )
    except HpcprofError as error:
        notes.append(f"no labels or state from {error}")
        return Identity()


def _from_totals(run: "RunAnalysis", skip_epochs: int) -> dict[int, RankSummary]:
    found = {rank: RankSummary({}, NAN, None, None) for rank in run.ranks["rank"].tolist()}
    no_epochs = PhaseFigures(NAN, NAN, NAN, "--skip-epochs needs the run's summaries")
    columns = (
        run.phases[name].tolist() for name in ("rank", "phase", "rate", "samples", "time_sec")
    )
    for rank, phase, rate, samples, time_sec in zip(*columns, strict=True):
        if rank in found and time_sec > 0 and not math.isnan(samples):
            figures = PhaseFigures(rate, samples, time_sec)
            found[rank].phases[phase] = no_epochs if skip_epochs else figures
    return found

"""Train and inference rates over many runs: a row per run, from its ranks' summaries."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, fields
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from hpcprof.analysis.across_runs.job_ids import with_jobs_found
from hpcprof.analysis.across_runs.rank_summaries import RankSummary, read_summaries
from hpcprof.analysis.across_runs.result_tree import RunFiles, find_runs, name_run
from hpcprof.analysis.across_runs.run_identity import Identity, identify
from hpcprof.analysis.across_runs.scaling import RunRates, by_kind, with_scaling
from hpcprof.analysis.across_runs.scaling_limit import scaling_limit
from hpcprof.errors import HpcprofError
from hpcprof.store.npz_reader import NpzError
from hpcprof.text import format_ranges

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = tuple(column.name for column in fields(RunRates))
MAX_RANKS = 2**20
_FILES_NAMED = 3  # per run; the other bad files are counted

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Aggregation:
    rows: list[RunRates] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each cost a row
    notes: list[str] = field(default_factory=list)  # each explains a row, or an empty cell


class _Rank(NamedTuple):
    path: str
    summary: RankSummary


def aggregate(
    dirs: StrPath | Iterable[StrPath], *, skip_epochs: int = 0, partial: bool = False
) -> "pd.DataFrame":
    """A row for each run at or below `dirs`, with its rates, speed-up and efficiency.

    `skip_epochs` leaves out each phase's first epochs. A run with a missing or unreadable summary
    has no row, or with `partial` a marked one. Either way a warning names the cause, and
    `attrs["problems"]` lists what cost a row. If no row is left, that is an `HpcprofError`.
    """
    import pandas as pd  # the command line does without it

    result = collect(dirs, skip_epochs=skip_epochs, partial=partial)
    if not result.rows:
        raise HpcprofError("\n".join(result.problems))
    for message in (*result.problems, *result.notes):
        warnings.warn(message, stacklevel=2)
    frame = pd.DataFrame([astuple(row) for row in result.rows], columns=list(COLUMNS))
    figures = [column.name for column in fields(RunRates) if column.type == float | None]
    frame = frame.astype(dict.fromkeys(figures, "float64") | {"base_ranks": "Int64"})
    frame.attrs["problems"] = result.problems
    limits = {group[0].kind: scaling_limit(group) for group in by_kind(result.rows)}
    frame.attrs["scaling_limits"] = {kind: words for kind, words in limits.items() if words}
    return frame


def collect(
    dirs: StrPath | Iterable[StrPath],
    *,
    skip_epochs: int = 0,
    partial: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Aggregation:
    """`aggregate` with plain rows. There is always a row or a problem."""
    if skip_epochs < 0:
        raise HpcprofError(f"--skip-epochs {skip_epochs}: must be 0 or more")
    arguments = [os.fspath(d) for d in ([dirs] if isinstance(dirs, str | os.PathLike) else dirs)]
    result = Aggregation()
    runs = find_runs(with_jobs_found(arguments), result.problems, result.notes)
    if not runs and not result.problems:
        named = ", ".join(arguments[:3]) + (", ..." if len(arguments) > 3 else "")
        raise HpcprofError(
            f"{named or 'no directory'}: no runs found; name directories that hold "
            "summaries_<rank>.npz files, or their parents"
        )
    # One stream over all runs, so that the reads of many small runs overlap too.
    paths = [path for run in runs for _, path in run.summaries]

    def counted() -> Iterator[RankSummary | NpzError]:
        for done, summary in enumerate(read_summaries(paths, skip_epochs), 1):
            if done % 64 == 1 or done == len(paths):
                progress(done, len(paths))
            yield summary

    summaries = counted()
    for run in runs:
        read = list(islice(summaries, len(run.summaries)))
        if row := _row(run, identify(run, skip_epochs, result.notes), read, partial, result):
            result.rows.append(row)
    return Aggregation(with_scaling(result.rows), sorted(result.problems), sorted(result.notes))


def _row(
    run: RunFiles,
    recorded: Identity,
    read: Sequence[RankSummary | NpzError],
    partial: bool,
    result: Aggregation,
) -> RunRates | None:
    naming = name_run(run.directory, recorded.launch_id)
    ranks, faults = _one_per_rank(run, read)
    ranks |= {number: _Rank(run.directory, s) for number, s in recorded.stand_ins.items()}
    if not ranks and not faults:
        result.problems.append(f"{run.directory}: no rank has left a summary or a readable profile")
        return None
    stated = max((rank.summary.n_ranks or 0 for rank in ranks.values()), default=0)
    present = {number for number, _ in run.summaries} | ranks.keys()
    n_ranks = recorded.n_ranks or stated or naming.ranks or max(present, default=0) + 1
    if n_ranks > MAX_RANKS:
        result.problems.append(f"{run.directory}: {n_ranks} ranks is over the limit of {MAX_RANKS}")
        return None
    if naming.ranks not in (None, n_ranks):
        result.notes.append(
            f"{run.directory}: ran on {n_ranks} ranks, not the {naming.ranks} named"
        )
    if missing := set(range(n_ranks)) - present:
        faults.append(f"{run.directory}: no summary from {_ranks(missing)} of {n_ranks}")
    if extra := {number for number in present if number >= n_ranks}:
        faults.append(f"{run.directory}: a summary from {_ranks(extra)} in a run of {n_ranks}")
    summed = [rank for number, rank in ranks.items() if number < n_ranks]
    if not summed or (faults and not partial):
        advice = "; pass --partial to sum the rest" if summed else ""
        result.problems.extend(fault + advice for fault in faults)
        return None
    result.notes.extend(faults)

    train = _rates(summed, "train", result.notes)
    stand_in = not _has_figures(summed, "valid") and _has_phase(summed, "inference")
    inference = _rates(summed, "inference" if stand_in else "valid", result.notes)
    elapsed = [rank.summary.elapsed_sec for rank in summed if rank.summary.elapsed_sec >= 0]
    labels = recorded.labels
    own_name = os.path.basename(os.path.abspath(run.directory))
    return RunRates(
        train_rate=train[0],
        inference_rate=inference[0],
        ranks=n_ranks,
        hardware=labels.get("hardware", naming.hardware),
        version=labels.get("version", naming.version),
        backend=labels.get("backend", naming.backend),
        model=labels.get("model", naming.model or recorded.program)
        or ("" if naming.ranks else own_name),
        train_sustained_rate=train[1],
        inference_sustained_rate=inference[1],
        elapsed_sec=recorded.elapsed_sec or max(elapsed, default=None),
        directory=run.directory,
        state="partial" if faults else recorded.state or _state_by_summaries(summed),
        ranks_summed=len(summed),
    )


def _one_per_rank(
    run: RunFiles, read: Sequence[RankSummary | NpzError]
) -> tuple[dict[int, _Rank], list[str]]:
    found: dict[int, list[_Rank]] = {}
    faults = []
    for (number, path), summary in zip(run.summaries, read, strict=True):
        if isinstance(summary, NpzError):
            faults.append(f"{path}: {summary}")
        else:
            found.setdefault(number, []).append(_Rank(path, summary))
    ranks = {}
    for number, files in found.items():
        if len(files) > 1:  # the program's own zero-padded file counts, not hpcprof's beside it
            files = [file for file in files if file.summary.ended is None] or files
        if len(files) == 1:
            ranks[number] = files[0]
        else:
            other = os.path.basename(files[1].path)
            faults.append(f"{files[0].path}: {other} is also a summary of rank {number}")
    if len(faults) > _FILES_NAMED + 1:
        more = len(faults) - _FILES_NAMED
        faults[_FILES_NAMED:] = [f"{run.directory}: {more} more summaries cannot be used"]
    return ranks, faults


def _has_phase(ranks: list[_Rank], phase: str) -> bool:
    return any(phase in rank.summary.phases for rank in ranks)


def _has_figures(ranks: list[_Rank], phase: str) -> bool:
    phases = (rank.summary.phases.get(phase) for rank in ranks)
    return any(p is not None and (p.mean_rate >= 0 or p.samples > 0) for p in phases)


def _rates(ranks: list[_Rank], phase: str, notes: list[str]) -> tuple[float | None, float | None]:
    """The published rate and the sustained one."""
    if not _has_phase(ranks, phase):
        return None, None
    figures = [rank.summary.phases[phase] for rank in ranks if phase in rank.summary.phases]
    remarks = [
        f"{path}: {summary.phases[phase].remark if phase in summary.phases else f'no {phase}_rate'}"
        for path, summary in ranks
        if phase not in summary.phases or summary.phases[phase].remark
    ]
    if remarks:
        others = len(remarks) - 1
        notes.append(remarks[0] + (f" (and {others} more of the run's files)" if others else ""))
    rates = [figure.mean_rate for figure in figures if not math.isnan(figure.mean_rate)]
    published = math.fsum(rates) if rates else None
    timed = [figure for figure in figures if not math.isnan(figure.time_sec)]
    # A rank that worked, but does not say for how long, may be the slowest.
    if not timed or any(f.mean_rate > 0 and math.isnan(f.time_sec) for f in figures):
        return published, None
    samples = math.fsum(figure.samples for figure in timed)
    if not samples and published is None:
        return None, None
    return published, samples / max(figure.time_sec for figure in timed)


def _state_by_summaries(ranks: list[_Rank]) -> str:
    """A summary tells that its rank has not ended, but not how one did."""
    return "unfinished" if any(rank.summary.ended is False for rank in ranks) else ""


def _ranks(numbers: set[int]) -> str:
    return f"rank{'s' if len(numbers) > 1 else ''} {format_ranges(numbers, most=6)}"

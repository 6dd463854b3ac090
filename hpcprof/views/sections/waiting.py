"""Waiting apart from transfer, and who caused it."""

from hpcprof.analysis.budget.categories import budget
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.figures import NOT_OBSERVED, count, percent, rank, seconds
from hpcprof.views.model import BRIEF, FULL, Block, Column, Detail, Section, Table, Text, note
from hpcprof.views.sections import section

_LEAST_SHARE = 0.05  # of all ranks' time: for a place in the short report, waiting must take this
_LEAST_OF_WAITING = 0.05  # and a row there this much of the waiting
_LEAST_QUEUEING = 0.03  # of the time in communication
_WHOLES = {  # by the source of the efficiencies
    "mpi": "communication",
    "torch": "communication and init_process_group",
    "regions": "wait=True regions",
}


@section(
    55,
    ("delays", "delay_summary", "delays_not_observed"),
    by_rank=("waits", "clocks"),
    csv_only=("timeline", "moments"),
)
def waiting(run: RunAnalysis, detail: Detail) -> Section | None:
    waits = run.waits
    if len(waits) < 2 or run.efficiency is None:
        return None
    least_sec = _LEAST_SHARE * run.efficiency.span_sec if detail is BRIEF else 0
    if why := run.delays_not_observed:
        text = Text(f"Waiting apart from transfer is {NOT_OBSERVED}: {why}.")
        return Section("Waiting", [text]) if waits["time_sec"].mean() > least_sec else None
    mean = waits.mean()
    if mean["time_sec"] <= least_sec:
        return None
    whole = _WHOLES[run.efficiency.source]
    blocks: list[Block] = [
        Text(
            f"Of its time in {whole}, the average rank spends {seconds(mean['wait_sec'])} waiting "
            f"for late ranks, and {seconds(mean['transfer_sec'])} on transfer (give or take "
            f"{seconds(mean['uncertainty_sec'])})."
        ),
        *_queueing(run),
    ]
    if mean["wait_sec"] > least_sec and len(run.delays):
        blocks += _delays(run, detail)
    if detail >= FULL:
        blocks += _clocks(run)
    return Section("Waiting", blocks, "for whom, and where that rank was")


def _queueing(run: RunAnalysis) -> list[Block]:
    """Why the time budget has less of both, where a reader would notice."""
    queued_sec = budget(run.records).queued_in_calls_sec.sum()
    if queued_sec <= _LEAST_QUEUEING * run.waits["time_sec"].sum():
        return []
    mean_sec = run.budget_summary.set_index("category")["mean_sec"]
    words = (
        "Both include time in the queue for a core. The time budget counts that as queued, which "
        f"leaves {seconds(mean_sec['wait'])} of wait and {seconds(mean_sec['transfer'])} of "
        "transfer."
    )
    return [note(words)]


def _delays(run: RunAnalysis, detail: Detail) -> list[Block]:
    frame = run.delay_summary
    frame = frame.assign(share=frame["caused_sec"] / frame["caused_sec"].sum())
    if detail is BRIEF:
        frame = frame[(frame["share"] >= _LEAST_OF_WAITING) | (frame.index == 0)]
    columns = [
        Column("the late rank was in", "place", may_stand_alone=True),
        Column("others waited", "caused_sec", seconds),
        Column("share", "share", percent),
        Column("late ranks", "n_ranks", count),
        Column("worst", "max_rank", rank),
        Column("would save", "saving_sec", seconds, FULL),
    ]
    blocks: list[Block] = [Table("delays", frame, columns, "place", 3, bars=("caused_sec",) * 2)]
    if (elapsed_sec := run.elapsed_sec) and run.hang is None:
        left = seconds(max(elapsed_sec - frame["saving_sec"].iloc[0], 0))
        words = f"If all ranks shared the work of the top row, the run would take about {left}"
        blocks.append(note(f"{words} instead of {seconds(elapsed_sec)}."))
    return blocks


def _clocks(run: RunAnalysis) -> list[Block]:
    clocks = run.clocks
    if not clocks["uncertainty_sec"].any():
        return []
    if not clocks["is_measured"].all():
        return [note("Some nodes' clocks could not be compared: they share too few collectives.")]
    offset_sec, drift = (clocks[key].max() - clocks[key].min() for key in ("offset_sec", "drift"))
    words = (
        f"The nodes' clocks began up to {seconds(offset_sec)} apart, and drifted by up to "
        f"{drift * 1e6:,.1f} parts in a million. That is corrected to within "
        f"{seconds(clocks['uncertainty_sec'].max())}."
    )
    return [note(words)]

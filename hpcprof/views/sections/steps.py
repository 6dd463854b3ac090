"""PyTorch's steps: how many, how long, what they are made of, and the slowest."""

from collections.abc import Iterator

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.tables.steps import PARTS
from hpcprof.store.facts import NCCL, SAMPLES_NOT_OBSERVED, STEPS_NOT_OBSERVED
from hpcprof.views.figures import (
    NOT_OBSERVED,
    count,
    number,
    percent,
    plural,
    rank,
    rows_of,
    seconds,
    whole,
)
from hpcprof.views.model import (
    BRIEF,
    FULL,
    GLANCE,
    Block,
    Column,
    Detail,
    Fact,
    Section,
    Table,
    note,
)
from hpcprof.views.sections import EVERYWHERE, section

_WORDS = {"loader": "loader", "wait": "waiting", "optimizer": "optimizer"}
_COMPUTE = {"train": "forward and backward", "inference": "forward"}
_N_NAMED = 3


@section(
    105,
    ("step_summary", "steps"),
    by_rank=("slow_steps", "loaders", "checkpoints"),
    shown=EVERYWHERE,
)
def steps(run: RunAnalysis, detail: Detail) -> Section | None:
    if detail is GLANCE and not len(run.records.table("steps")):
        return None
    frame, fault = run.step_summary, run.records.fact(STEPS_NOT_OBSERVED)
    blocks: list[Block] = []
    if len(frame):
        columns = [
            Column("phase", "phase"),
            Column("steps", "steps", count),
            Column("steps/s", "steps_per_sec", number),
            Column("median", "median_sec", seconds),
            Column("95%", "p95_sec", seconds),
            Column("warm-up", "warm_up_sec", seconds, BRIEF),
        ]
        blocks.append(Table("steps", frame, columns, "phase"))
        if detail > GLANCE:
            blocks += [*_facts(run), *_notes(run)]
    if detail >= FULL:
        blocks += _tables(run)
    if fault and detail > GLANCE:
        blocks.append(note(f"{'later ' * bool(len(frame))}steps {NOT_OBSERVED}: {fault}"))
    return Section("Steps", blocks, "on one rank; warm-up is the first step" if len(frame) else "")


def _facts(run: RunAnalysis) -> Iterator[Fact]:
    for row in rows_of(run.step_summary):
        shares = {part: getattr(row, f"{part}_share") for part in PARTS}
        words = {**_WORDS, "compute": _COMPUTE[row.phase]}
        if parts := [f"{percent(s)} {words[part]}" for part, s in shares.items() if s > 0]:
            yield Fact(row.phase.capitalize(), ", ".join(parts))
    slow = run.slow_steps
    if len(slow):
        slow = slow[slow["phase"] == slow["phase"].max()].drop_duplicates("step")
        named = [
            f"{step.step:,} ({seconds(step.time_sec)}, at {seconds(step.elapsed_sec)})"
            for step in rows_of(slow, _N_NAMED)
        ]
        yield Fact("Slowest", f"{slow['phase'].iloc[0]} steps {', '.join(named)}")
    if len(run.checkpoints):
        (most,) = rows_of(run.checkpoints.nlargest(1, "time_sec"))
        words_of_rank = f" on rank {most.rank}" * (run.n_ranks > 1)
        saves = (
            f"{plural(most.counts, 'checkpoint file')} in {seconds(most.time_sec)}{words_of_rank}"
        )
        yield Fact("Saved", f"{saves}, left out of the step times")


def _notes(run: RunAnalysis) -> Iterator[Block]:
    for row in rows_of(run.step_summary):
        if pd.isna(row.samples):
            why = run.records.fact(SAMPLES_NOT_OBSERVED) or "no loop over a DataLoader feeds it"
            yield note(
                f"{row.phase} samples {NOT_OBSERVED}: {why}; "
                f'count them with hpcprof.phase("{row.phase}", samples=N)'
            )
    if run.steps["wait_sec"].isna().all():
        yield note(f"waiting {NOT_OBSERVED}, and counted as forward and backward")
    if run.steps["optimizer_sec"].isna().any():
        yield note(f"optimizer steps {NOT_OBSERVED}, so each batch counts as a step")
    if len(run.gpus) or run.records.fact(NCCL):
        yield note("These are the host's times. The GPU's work shows where the host waits for it.")


def _tables(run: RunAnalysis) -> Iterator[Table]:
    if len(slow := run.slow_steps):
        columns = [Column("slowest steps", "phase"), Column("rank", "rank", rank)]
        columns += [Column("step", "step", whole), Column("at", "elapsed_sec", seconds)]
        columns.append(Column("time", "time_sec", seconds))
        columns += [Column(title, f"{part}_sec", seconds) for part, title in _WORDS.items()]
        yield Table("slow-steps", slow, columns, "step")
    if len(run.loaders):
        frame = run.loaders.groupby(["dataset", "place", "workers"], as_index=False).agg(
            passes=("passes", "max"), batches=("batches", "max"), wait_sec=("wait_sec", "max")
        )
        frame["name"] = frame["dataset"] + (" (" + frame["place"] + ")").replace(" ()", "")
        columns = [Column("loader", "name")]
        columns += [Column(key, key, whole) for key in ("workers", "passes", "batches")]
        columns.append(Column("time", "wait_sec", seconds))
        yield Table("loaders", frame, columns, "loader", weight="wait_sec")

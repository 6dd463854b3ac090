"""Holding the findings of stored runs against the known causes."""

import json
from dataclasses import dataclass
from pathlib import Path

import hpcprof
from benchmarks.accuracy.catalogue import Job
from benchmarks.accuracy.record import TIMING
from benchmarks.harness import show


@dataclass(frozen=True)
class Outcome:
    findings: list
    n_ranks: int
    steps: int
    loop_sec: float
    is_judged: bool = True  # a run that is too short says nothing, and must not count as right

    @property
    def is_clean(self) -> bool:
        return self.is_judged and not self.findings

    @property
    def words(self) -> str:
        return ", ".join(f.kind for f in self.findings) or ("-" if self.is_judged else "TOO SHORT")


def load(directory: Path) -> Outcome:
    run, timing = hpcprof.load(directory), json.loads((directory / TIMING).read_text())
    is_judged = run.steady is not None
    return Outcome(run.findings, run.n_ranks, timing["steps"], timing["loop_sec"], is_judged)


@dataclass(frozen=True)
class Score:
    job: Job
    seed: int
    run: Outcome
    twin: Outcome | None = None

    @property
    def true_finding(self):
        """Of the true kind, and against the true rank if there is one; None if there is none."""
        job = self.job
        ranks = None if job.culprit is None else (job.culprit % self.run.n_ranks,)
        true = (f for f in self.run.findings if f.kind == job.cause and ranks in (None, f.ranks))
        return next(true, None)

    @property
    def is_first(self) -> bool:
        return self.true_finding is not None and self.true_finding is self.run.findings[0]

    @property
    def names_place(self) -> bool:
        found = self.true_finding
        return found is not None and self.job.place in f"{found.message} {found.advice}"

    @property
    def gain_sec(self) -> float:
        """How much sooner the twin would have done as many steps."""
        return self.run.loop_sec - self.run.steps * self.twin.loop_sec / self.twin.steps

    @property
    def predicted_sec(self) -> float:
        return self.true_finding.cost_sec if self.true_finding else 0.0

    @property
    def is_close(self) -> bool:
        return abs(self.predicted_sec - self.gain_sec) <= self.gain_sec / 3


def print_row(score: Score, verbose: bool) -> None:
    job, run = score.job, score.run
    line = f"{job.name:<16} seed {score.seed}, {run.n_ranks} ranks  {run.words:<36}"
    misses = {"FALSE ALARM": not run.is_clean}
    if score.twin:
        saving = f"{score.predicted_sec:.2f} s for {score.gain_sec:.2f} s" * job.saves_time
        line += f" {saving:<18} fixed: {score.twin.words}"
        misses = {
            "CAUSE": not score.is_first,
            "PLACE": not score.names_place,
            "SAVING": job.saves_time and not score.is_close,
            "TWIN": not score.twin.is_clean,
        }
    missed = [name for name, is_missed in misses.items() if is_missed]
    print(line.rstrip() + f"  MISSED: {', '.join(missed)}" * bool(missed), flush=True)
    for finding in (run.findings + (score.twin.findings if score.twin else [])) * verbose:
        print(f"    {finding.kind}: {finding.message}. {finding.advice}")


def print_totals(scores: list[Score]) -> None:
    faulty = [score for score in scores if score.twin]
    healthy = [score for score in scores if not score.twin]
    timed = [score for score in faulty if score.job.saves_time]
    for what, results, target in (
        ("the true cause comes first", [s.is_first for s in faulty], {"at_least": 90}),
        ("its finding names the place", [s.names_place for s in faulty], {}),
        ("healthy jobs with a finding", [not s.run.is_clean for s in healthy], {"at_most": 2}),
        ("fixed twins with a finding", [not s.twin.is_clean for s in faulty], {"at_most": 2}),
        ("the saving is within a third", [s.is_close for s in timed], {"at_least": 100}),
    ):
        if results:
            share = 100 * sum(results) / len(results)
            show(f"{what}: {sum(results)} of {len(results)}", share, "%", **target)

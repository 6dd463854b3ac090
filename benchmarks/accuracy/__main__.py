"""Runs jobs with known causes under hpcprof, and scores its findings. It needs two idle cores."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.accuracy.catalogue import JOBS, Job
from benchmarks.accuracy.record import TIMING, build, draw, record
from benchmarks.accuracy.score import Score, load, print_row, print_totals


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add, names = parser.add_argument, [job.name for job in JOBS]
    add("--seeds", type=int, nargs="+", metavar="N", help="by default 1, or all that are stored")
    add("--only", nargs="+", choices=names, default=names, metavar="JOB", help=", ".join(names))
    add("--keep", type=Path, metavar="DIR", help="store the runs and the compiled programs here")
    add("--verbose", action="store_true", help="print each finding")
    stage = parser.add_mutually_exclusive_group().add_argument
    stage("--rescore", action="store_true", help="run nothing: score the runs in --keep")
    stage("--no-score", action="store_true", help="only record the runs in --keep")
    options = parser.parse_args()
    if (options.rescore or options.no_score) and not options.keep:
        parser.error("--rescore and --no-score need --keep DIR")
    if options.rescore:
        stored = {int(path.parts[-3][4:]) for path in options.keep.glob(f"seed*/*/{TIMING}")}
        options.seeds = options.seeds or sorted(stored)
        if not stored.intersection(options.seeds):
            parser.error(f"{options.keep} has no such runs; record them without --rescore")
    elif len(os.sched_getaffinity(0)) < 2:
        parser.error("the jobs need two cores")
    return options


def one_job(job: Job, seed: int, home: Path, options: argparse.Namespace) -> Score | None:
    names = [job.name, f"{job.name}-fixed"] if job.cause else [job.name]
    runs = [home / f"seed{seed}" / name for name in names]
    if not options.rescore:
        drawn = draw(job, seed)
        program = build(job, drawn.mpi, home / "programs")
        for fixed, directory in enumerate(runs):
            record(job, drawn, bool(fixed), program, directory)
    if options.no_score:
        return None
    if not all((directory / TIMING).exists() for directory in runs):
        print(f"{job.name:<16} seed {seed} was not recorded")
        return None
    return Score(job, seed, *map(load, runs))


def main() -> None:
    options, scores = parse(), []
    with tempfile.TemporaryDirectory() as scratch:
        home = (options.keep or Path(scratch)).resolve()
        for job in (job for job in JOBS if job.name in options.only):
            for seed in options.seeds or [1]:
                if score := one_job(job, seed, home, options):
                    print_row(score, options.verbose)
                    scores.append(score)
    print_totals(scores)


if __name__ == "__main__":
    main()

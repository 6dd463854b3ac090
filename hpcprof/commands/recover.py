"""`hpcprof recover`: turn what a killed job left into a closed profile."""

import argparse
import sys
from pathlib import Path

import numpy as np

from hpcprof.analysis.across_runs.job_ids import locate
from hpcprof.errors import HpcprofError
from hpcprof.run import load
from hpcprof.store.recover import recover
from hpcprof.store.rundir import PROFILE, RUNS, has_journal
from hpcprof.store.snapshot import find_run
from hpcprof.text import format_ranges, printable

EXAMPLE = """\
hpcprof recover runs/solver
hpcprof recover /scratch/ada/runs/solver -o solver-copy"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", nargs="?", metavar="DIR", help=f"the run; by default the newest in {RUNS}/"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="write the profile and a copy of the ranks' files here, and leave the run as it is",
    )
    parser.add_argument("--force", action="store_true", help="recover a run that may be alive")


def main(args: argparse.Namespace) -> int:
    path = find_run(locate(args.directory))
    if not args.force and load(path).state == "running":
        raise HpcprofError(f"{path}: the run may still be alive; wait for its end, or pass --force")
    had_journals = has_journal(path)
    snapshot = recover(path, args.output)
    print(printable(str((args.output or snapshot.directory) / PROFILE)))
    cut_short = np.flatnonzero(snapshot.merged.ranks["ended"] == 0).tolist()
    if cut_short:
        print(
            f"hpcprof: the profile is partial: no last batch from {len(cut_short)} of "
            f"{snapshot.n_ranks} ranks ({format_ranges(cut_short, 8)})",
            file=sys.stderr,
        )
    elif path.is_dir() and not had_journals and not args.output:
        print("hpcprof: it was closed and whole already", file=sys.stderr)
    return 0

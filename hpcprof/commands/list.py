"""`hpcprof list`: a line for each run below some directories."""

import argparse
import sys

from hpcprof.analysis.across_runs.job_ids import with_jobs_found
from hpcprof.analysis.across_runs.listing import listing
from hpcprof.analysis.across_runs.result_tree import find_runs
from hpcprof.text import printable
from hpcprof.views.listing import as_json, as_text

EXAMPLE = """\
hpcprof list                  # every run below this directory
hpcprof list results --json
hpcprof list results --save   # and make the next listing quick"""

_MANY_RUNS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dirs", nargs="*", metavar="DIR", help="where to look, or a Slurm job id (default: here)")
    add("--json", action="store_true", help="print JSON instead of text")
    add("--save", action="store_true", help="keep each ended run's line in its directory")


def main(args: argparse.Namespace) -> int:
    problems: list[str] = []
    runs = find_runs(with_jobs_found(args.dirs or ["."]), problems, [])
    found = listing([run.directory for run in runs if run.has_profile], save=args.save)
    problems += found.problems
    notes = []
    if args.json:
        print(as_json(found.lines))
    elif found.lines:
        print(as_text(found.lines))
    if not found.lines and not problems:
        notes.append(f"no runs in or below {', '.join(args.dirs) or 'this directory'}")
    if found.n_read_whole >= _MANY_RUNS and not args.save:
        notes.append(
            f"{found.n_read_whole:,} runs had to be read whole; "
            "pass --save once to make the next listing quick"
        )
    for text in (*problems, *notes):
        print(f"hpcprof: {printable(text)}", file=sys.stderr)
    return 2 if problems and not found.lines else 1 if problems else 0

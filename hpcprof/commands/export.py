"""`hpcprof export`: a run's tables as CSV, its trees for speedscope, its timeline for Perfetto."""

import argparse
import json
import sys
from pathlib import Path

from hpcprof.errors import HpcprofError
from hpcprof.run import load
from hpcprof.text import printable
from hpcprof.views.export import csv_tables, speedscope, timeline

EXAMPLE = "hpcprof export runs/demo -o demo-tables"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", nargs="?", metavar="DIR", help="the run (default: the newest)")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="where the files go (default: the run's name and -export, in this directory)",
    )


def main(args: argparse.Namespace) -> int:
    if args.output and args.output.exists() and not args.output.is_dir():
        raise HpcprofError(f"{args.output}: is a file; name a directory")
    run = load(args.dir)
    output = args.output or Path(f"{run.directory.resolve().name}-export")
    output.mkdir(parents=True, exist_ok=True)
    written = []
    for name, table in csv_tables.tables(run):
        written.append(output / f"{name}.csv")
        csv_tables.write(table, written[-1])
    for name, build in (("call_tree", speedscope.call_tree), ("stacks", speedscope.stacks)):
        path = output / f"{name}.speedscope.json"
        if document := build(run):
            path.write_text(json.dumps(document, separators=(",", ":")))
            written.append(path)
        else:
            path.unlink(missing_ok=True)  # an earlier export's would pass for this run's
    written.append(output / "timeline.pftrace")
    for note in timeline.write(run, written[-1]):
        print(f"hpcprof: note: {printable(note)}", file=sys.stderr)
    if run.state != "complete" or run.partial:
        words = {"running": "is running", "failed": "failed", "killed": "was killed"}
        state = words.get(run.state, "lacks some ranks")
        print(f"hpcprof: note: the run {state}, so its tables are partial", file=sys.stderr)
    print("\n".join(printable(str(path)) for path in written))
    return 0

"""`hpcprof aggregate`: a row per run, with its rates and scaling."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hpcprof.analysis.across_runs.aggregate import collect
from hpcprof.analysis.across_runs.scaling import RunRates
from hpcprof.errors import HpcprofError
from hpcprof.store.rundir import RUNS
from hpcprof.text import printable
from hpcprof.views.scaling import svg, table
from hpcprof.views.scaling.panels import panels_by_model

EXAMPLE = """\
hpcprof aggregate results/*
hpcprof aggregate results --skip-epochs 1 -o rates.tsv --plot scaling.html"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dirs", nargs="*", metavar="DIR", help=f"runs, or parents of runs (default: {RUNS})")
    add("-o", "--output", type=Path, metavar="TSV", help="also write a tab-separated table")
    add("--plot", type=Path, metavar="FILE", help="plot rate and efficiency, as .html or .svg")
    add("--json", action="store_true", help="print the rows as JSON")
    add("--skip-epochs", type=int, default=0, metavar="N", help="leave out the first N epochs")
    add("--partial", action="store_true", help="sum runs that lack some ranks, and mark them")


def main(args: argparse.Namespace) -> int:
    if args.plot and args.plot.suffix.lower() not in (".html", ".svg"):
        raise HpcprofError(f"{args.plot}: a plot is HTML or SVG; end its name in .html or .svg")
    for path in filter(None, (args.output, args.plot)):
        if path.is_dir():
            raise HpcprofError(f"{path}: is a directory; name a file")
        if not path.parent.is_dir():
            raise HpcprofError(f"{path}: no directory {path.parent}; create it first")

    with _progress_bar() as progress:
        result = collect(
            args.dirs or RUNS, skip_epochs=args.skip_epochs, partial=args.partial, progress=progress
        )
    try:
        if result.rows:
            _show(result.rows, args)
    finally:
        for message in (*(f"note: {note}" for note in result.notes), *result.problems):
            print(f"hpcprof: {printable(message)}", file=sys.stderr)
    return 2 if result.problems else 0


def _show(rows: Sequence[RunRates], args: argparse.Namespace) -> None:
    if args.output:
        args.output.write_text(table.as_tsv(rows), encoding="utf-8")
    try:
        if args.plot:
            args.plot.write_text(_plot(rows, args.plot), encoding="utf-8")
    finally:  # last, so that `| head` cannot cost a file
        text = table.as_json(rows) if args.json else table.as_text(rows)
        print(text, end="", flush=True)


def _plot(rows: Sequence[RunRates], path: Path) -> str:
    models = panels_by_model(rows)
    if not models:
        raise HpcprofError(f"{path}: not written, as no whole run has a rate or a finished time")
    if path.suffix.lower() == ".svg":
        return svg.render(models)
    from hpcprof.views.scaling import html  # Jinja is slow to import

    return html.render(models, rows)


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading summaries", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)

"""`hpcprof compare`: what changed between two runs, and a check for regressions."""

import argparse
import math
from pathlib import Path

from hpcprof.analysis.across_runs.compare import compare, failures
from hpcprof.commands.page_file import check_page_path, write_page
from hpcprof.run import load
from hpcprof.views import terminal
from hpcprof.views.terminal.comparison import as_json, sections

EXAMPLE = """\
hpcprof compare runs/before runs/after
hpcprof compare runs/main runs/branch --fail-above 5%
hpcprof compare runs/before runs/after --html change.html"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the run to compare against")
    parser.add_argument("b", metavar="B", help="the run that may have changed")
    parser.add_argument(
        "--fail-above",
        type=_share,
        metavar="PERCENT",
        help="exit with 1 if B did not complete, or is worse by more than this in elapsed time, "
        "a rate or peak memory, or if one region grew by this much of the whole job",
    )
    parser.add_argument("--json", action="store_true", help="print every change as JSON")
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="write a self-contained page instead of text"
    )


def _share(text: str) -> float:
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = math.nan
    # A bare 0.05 could mean 5% as well as 0.05%.
    if not 0 <= percent < math.inf or (0 < percent < 1 and not text.endswith("%")):
        raise argparse.ArgumentTypeError(f"give a percentage such as 5%, not {text!r}")
    return percent / 100


def main(args: argparse.Namespace) -> int:
    if args.html:
        check_page_path(args.html)
    comparison = compare(load(args.a), load(args.b))
    failed = [] if args.fail_above is None else failures(comparison, args.fail_above)
    if args.html:
        from hpcprof.views.page.comparison import render

        write_page(args.html, render(comparison, args.fail_above, failed))
    if args.json:
        print(as_json(comparison, args.fail_above, failed), end="")
    elif not args.html:
        terminal.show(sections(comparison, args.fail_above, failed))
    return 1 if failed else 0

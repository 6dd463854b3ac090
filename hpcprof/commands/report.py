"""`hpcprof report`: what happened in a run, and what to change."""

import argparse
import contextlib
from pathlib import Path

from hpcprof.analysis.ahead import working_ahead
from hpcprof.analysis.monitor_file import MonitorFile, read_monitor_file
from hpcprof.analysis.thresholds import DEFAULTS
from hpcprof.commands.heap import reuse_freed_memory
from hpcprof.commands.page_file import check_page_path, write_page
from hpcprof.run import Run, load
from hpcprof.store.profile import NotAProfileError
from hpcprof.views import terminal
from hpcprof.views.export.report_json import report_json
from hpcprof.views.model import BRIEF, FULL
from hpcprof.views.sections import build

EXAMPLE = """\
hpcprof report                      # the newest run under hpcprof-runs/
hpcprof report results/cnn --all
hpcprof report results/cnn --json
hpcprof report results/cnn --html cnn.html"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        type=Path,
        metavar="DIR",
        help="a run directory, or an HDF5 file that a Monitor flushed to (default: the newest run)",
    )
    parser.add_argument(
        "-c", "--config", metavar="YAML", help="take the thresholds from this config"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="write a self-contained page instead of text"
    )
    parser.add_argument(
        "--all", action="store_true", help="cut no table, and add those with a row per rank"
    )


def main(args: argparse.Namespace) -> int:
    if args.html:
        check_page_path(args.html)
    reuse_freed_memory()
    source = _read(args.path, args.config)
    with working_ahead(source.records) if isinstance(source, Run) else contextlib.nullcontext():
        _show(source, args)
    return 0


def _show(source: Run | MonitorFile, args: argparse.Namespace) -> None:
    if args.html:
        from hpcprof.views import page

        write_page(args.html, page.render(source))
    if args.json:
        print(report_json(source, uncut=args.all))
    elif not args.html:
        detail = FULL if args.all else BRIEF
        terminal.show(build(source, detail), detail)


def _read(path: Path | None, config: str | None) -> Run | MonitorFile:
    thresholds = None
    if config:
        from hpcprof.record.job.config_file import read_config

        thresholds = read_config(config, DEFAULTS).thresholds
    try:
        return load(path, thresholds)
    except NotAProfileError:
        if path is None or path.is_dir():
            raise
        return read_monitor_file(path)

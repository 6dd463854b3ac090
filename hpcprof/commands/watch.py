"""`hpcprof watch`: follow a running job."""

import argparse
import os
import sys
import time
from functools import partial
from pathlib import Path

from hpcprof.analysis.following import has_ended, later_launch, started
from hpcprof.run import Run, load
from hpcprof.store.rundir import RUNS
from hpcprof.store.snapshot import newest_run
from hpcprof.text import printable
from hpcprof.views.terminal import watch
from hpcprof.views.terminal.live_screen import LiveScreen

EXAMPLE = """\
hpcprof watch                        # the newest run under hpcprof-runs/
hpcprof watch results/cnn            # q leaves; the job goes on
hpcprof watch results/cnn >> cnn.log # a line per update"""

_MOST_OF_A_CORE = 0.2  # a login node is shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dir",
        nargs="?",
        type=Path,
        metavar="DIR",
        help="the run, started or not (default: the newest)",
    )
    parser.add_argument(
        "--interval", type=_seconds, default=2.0, metavar="S", help="between updates (default: 2)"
    )


def _seconds(text: str) -> float:
    try:
        if 0.05 <= float(text) <= 3600:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give seconds from 0.05 to 3600, not {text!r}")


def main(args: argparse.Namespace) -> int:
    if (path := started(args.dir)) is None:
        where = printable(str(args.dir or RUNS))
        print(f"hpcprof: waiting for a run in {where}; Ctrl-C stops", file=sys.stderr)
        if args.dir and (below := newest_run(args.dir)):
            hint = f"runs below it are not followed; name one, such as {printable(str(below))}"
            print(f"hpcprof: {hint}", file=sys.stderr)
        while (path := started(args.dir)) is None:
            time.sleep(args.interval)
    run = load(path)
    if sys.stdout.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
        _on_screen(run, args.interval)
    else:
        _in_lines(run, args.interval)
    if not run.is_live and (later := later_launch(run)):
        print(f"hpcprof: a later launch went to {printable(str(later))}", file=sys.stderr)
    return 0


def _on_screen(run: Run, interval_sec: float) -> None:
    screen, view = LiveScreen(), partial(watch.screen, run)
    if not has_ended(run):
        with screen.taken_over():
            spent_sec = time.process_time()
            while not has_ended(run):
                screen.draw(view)
                if not screen.pause(_rest_sec(interval_sec, spent_sec)):
                    break
                spent_sec = time.process_time()
                run.refresh()
    screen.print(view)


def _in_lines(run: Run, interval_sec: float) -> None:
    changed, spent_sec, standing = True, time.process_time(), None
    while not has_ended(run):
        # Ranks fall silent, and are lost, without writing anything.
        before, standing = standing, (run.state, run.ranks["condition"].tolist())
        if changed or standing != before:
            _print_line(run)
        time.sleep(_rest_sec(interval_sec, spent_sec))
        spent_sec = time.process_time()
        changed = run.refresh()
    _print_line(run)


def _print_line(run: Run) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(watch.line(run).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _rest_sec(interval_sec: float, spent_sec: float) -> float:
    """How long to pause after an update that began when this process had used `spent_sec`."""
    return max(interval_sec, (time.process_time() - spent_sec) * (1 / _MOST_OF_A_CORE - 1))

"""`hpcprof inspect`: what a saved model costs to load, hold and ship."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator

from hpcprof.toolbox.pickles.inspection import inspect_file
from hpcprof.toolbox.pickles.tally import Progress, no_progress
from hpcprof.views.terminal import inspection

EXAMPLE = """\
hpcprof inspect model.pkl
hpcprof inspect --load --float32 checkpoint.pt"""

_LARGE_BYTES = 32 << 20  # less is done too soon for a bar to be read


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a pickle, or a joblib, PyTorch, safetensors, npy or npz file, compressed or not; "
        "without --load it is only scanned, and none of its code runs",
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="list up to 100 buffers")
    parser.add_argument(
        "--load",
        action="store_true",
        help="also measure load time, peak memory and pickling time. Loading a pickle runs its "
        "code with all your rights, in a child process that is no sandbox: use it only on a file "
        "that you trust",
    )
    parser.add_argument(
        "--float32", action="store_true", help="also give the sizes with float64 buffers as float32"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def main(args: argparse.Namespace) -> int:
    with _progress_bar() as progress:
        result = inspect_file(args.file, float32=args.float32, load=args.load, progress=progress)
    if args.json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print(inspection.render(result, args.verbose))
    return 0


@contextlib.contextmanager
def _progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield no_progress
        return
    from rich import console, progress

    bar = progress.Progress(console=console.Console(stderr=True), transient=True)
    tasks: dict[str, progress.TaskID] = {}

    def update(stage: str, done_bytes: int, total_bytes: int | None) -> None:
        if stage not in tasks:
            for task in tasks.values():
                bar.update(task, visible=False)
            tasks[stage] = bar.add_task(stage.capitalize(), total=total_bytes)
            if total_bytes is None or total_bytes >= _LARGE_BYTES:
                bar.start()
        bar.update(tasks[stage], completed=done_bytes)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()

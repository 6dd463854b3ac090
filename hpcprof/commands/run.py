"""`hpcprof run`."""

import argparse
import os
import re
import sys
from collections.abc import Sequence

from hpcprof.errors import HpcprofError, LaunchError
from hpcprof.record.job import config as configs
from hpcprof.record.job import launchers
from hpcprof.record.job.description import Job
from hpcprof.record.launch import launch_line, program
from hpcprof.record.launch.supervisor import supervise

EXAMPLE = """\
srun hpcprof run train.py configs/train.yaml
mpirun -n 64 hpcprof run -o runs/melt --label model=melt lmp -in in.melt
hpcprof run torchrun --nproc-per-node 4 train.py"""


class _PlainTrace(str):
    """Stands for `--trace` with no span, which must not take the program's name for its value."""


def prepare(argv: Sequence[str]) -> list[str]:
    return [_PlainTrace("--trace=:") if word == "--trace" else word for word in argv]


def _span(text: str) -> str:
    try:
        configs.span_of(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"must be {error}, not {text[:40]!r}") from None
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "hpcprof run [OPTION]... (PROGRAM | SCRIPT.py | -m MODULE) [ARG]..."
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", help="default: hpcprof-runs/<program>-<launch>")
    add("-c", "--config", metavar="YAML", help="settings; flags and HPCPROF_* variables beat them")
    add(
        "--label",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="kept with the run; hardware, version, backend and model feed `aggregate`",
    )
    add("--interval", metavar="S", help="seconds a tick; default: from 1 to 60, as the run grows")
    add("--gather", metavar="auto|journal", help="journal: never use the program's MPI")
    add("--cprofile", action="store_true", help="also run cProfile, which slows Python code")
    add(
        "--trace",
        metavar="FROM:TO",
        type=_span,
        help="record every region, MPI call and file call, up to 64 MiB a rank, for `export`. "
        "Plain --trace takes the whole run, and --trace=60:65 those seconds",
    )
    add("--quiet", action="store_true", help="drop the two closing lines")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run the Python module named next")
    for flag in ("--local_rank", "--local-rank"):  # a launcher's, and meant for the program
        add(flag, dest="inserted", type=f"{flag}={{}}".format, help=argparse.SUPPRESS)
    add("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if args.module is not None:
        words = ["-m", *args.module, *args.words]  # argparse parts them at a `--`
    words = ["--trace" if isinstance(word, _PlainTrace) else word for word in words]
    if args.trace == ":" and words and re.fullmatch(r"[\d.]*:[\d.]*", words[0]):
        raise LaunchError(f"--trace: join the span to it, as in --trace={words[0]}")
    if not words:
        raise LaunchError("name the program to run, as in `hpcprof run train.py`")
    launch_line.refuse_inner_launcher(sys.argv[2 : len(sys.argv) - len(words)], words)
    if args.inserted:
        words = launch_line.with_first_argument(words, args.inserted)
    try:
        config, launch = _config(args), launchers.detect(os.environ)
    except HpcprofError as error:
        raise LaunchError(str(error)) from None
    found = program.resolve(words)
    supervise(Job(launch, config, words, found.name), found)


def _config(args: argparse.Namespace) -> configs.Config:
    config = configs.Config()
    if path := args.config or os.environ.get("HPCPROF_CONFIG"):
        from hpcprof.analysis.thresholds import DEFAULTS
        from hpcprof.record.job.config_file import read_config  # PyYAML loads only for a file

        config = read_config(path, DEFAULTS)
    config = configs.apply_environment(config, os.environ)
    for key in ("output", "interval", "gather", "trace"):
        if (text := getattr(args, key)) is not None:
            config = configs.apply(config, f"--{key}", key, text)
    for pair in args.label:
        config = configs.apply_label(config, "--label", pair)
    if args.cprofile:
        config = config.with_setting("collectors.cprofile", "true")
    return config._replace(quiet=config.quiet or args.quiet)

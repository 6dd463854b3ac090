"""`hpcprof doctor`: what can be observed here, what cannot, and how to change that."""

import argparse
import json
import os
import textwrap
from pathlib import Path

from hpcprof.doctor.trial import mpi_of, trial
from hpcprof.errors import HpcprofError
from hpcprof.record.job import launchers
from hpcprof.record.launch import program as programs
from hpcprof.text import printable

EXAMPLE = """\
hpcprof doctor                               # this machine, and the MPI of mpi4py
srun -N 2 hpcprof doctor -o $SCRATCH lmp     # a launcher, a directory and a program's MPI"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("program", nargs="?", metavar="PROGRAM", help="whose MPI to try; it is not run itself")
    add("-o", "--output", default=".", metavar="DIR", help="where runs will go (default: here)")
    add("--json", action="store_true", help="print JSON instead of text")


def main(args: argparse.Namespace) -> int:
    launch = launchers.detect(os.environ)
    try:
        program = programs.resolve([args.program]) if args.program else None
    except HpcprofError as error:
        raise HpcprofError(str(error)) from None  # 126 and 127 are for `run`
    wanted = Path(args.output).absolute()
    parent = next(path for path in (wanted, *wanted.parents) if os.path.lexists(path))
    with trial(parent, launch, mpi_of(program, launch)) as made:
        if launch.rank != 0:
            return 0
        from hpcprof.doctor.checks import PROBLEM, checks  # only rank 0 loads pandas

        found = checks(made, launch, parent, program)
    if args.json:
        print(json.dumps([check._asdict() for check in found]))
    else:
        print("\n".join(_lines(*check) for check in found))
    return int(any(check.result == PROBLEM for check in found))


def _lines(subject: str, result: str, found: str, remedy: str) -> str:
    first, rest = f"{subject:<18}{result:<14}", " " * 32
    texts = [(found, first), *([(f"-> {remedy}", rest)] if remedy else [])]
    return "\n".join(
        textwrap.fill(
            printable(text),
            100,
            initial_indent=indent,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for text, indent in texts
    )

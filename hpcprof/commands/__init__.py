"""The command line. Each subcommand is a module with `EXAMPLE`, `add_arguments` and `main`."""

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from hpcprof.errors import HpcprofError, LaunchError
from hpcprof.text import printable
from hpcprof.version import __version__

COMMANDS = {
    "run": "profile a program; put it last before the program on the launch line",
    "report": "say what happened in a run, and what to change",
    "watch": "follow a running job",
    "list": "give a line for each run below a directory",
    "aggregate": "tabulate train and inference rates, and scaling, over many runs",
    "compare": "show what changed between two runs",
    "export": "write a run's tables as CSV, and files for speedscope and Perfetto",
    "recover": "turn what a killed job left into a closed profile",
    "inspect": "tell what a saved model costs to load, hold and ship",
    "doctor": "say what can be observed here, what cannot, and how to change that",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        kind = LaunchError if self.prog == "hpcprof run" else HpcprofError
        raise kind(f"{message}; see `{self.prog} --help`")


def _formatter(prog: str) -> argparse.HelpFormatter:
    # Left to find the width itself, argparse has every rank import shutil, bz2 and lzma.
    return argparse.RawDescriptionHelpFormatter(prog, width=79)


def _overview() -> _Parser:
    parser = _Parser(
        prog="hpcprof",
        description="An MPI-aware profiler to leave on for every HPC job.",
        epilog="example:\n  mpiexec -n 4 hpcprof run train.py\n  hpcprof report",
        formatter_class=_formatter,
    )
    parser.add_argument("--version", action="version", version=f"hpcprof {__version__}")
    choices = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        choices.add_parser(name, help=summary)
    return parser


def _dispatch(argv: Sequence[str]) -> int:
    if argv[1:] and argv[1] == "run" and argv[0].startswith(("--local_rank=", "--local-rank=")):
        argv = [argv[1], argv[0], *argv[2:]]  # DeepSpeed takes hpcprof for the script
    if not argv or argv[0] not in COMMANDS:
        _overview().parse_args(argv[:1])
        raise HpcprofError("name a command first; see `hpcprof --help`")
    # Only the chosen module is imported, so `run` never pays for pandas.
    command = importlib.import_module(f"hpcprof.commands.{argv[0]}")
    summary = COMMANDS[argv[0]]
    parser = _Parser(
        prog=f"hpcprof {argv[0]}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="example:\n" + "\n".join(f"  {line}" for line in command.EXAMPLE.splitlines()),
        formatter_class=_formatter,
        allow_abbrev=False,
    )
    command.add_arguments(parser)
    words = command.prepare(argv[1:]) if hasattr(command, "prepare") else argv[1:]
    status: int = command.main(parser.parse_args(words))
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and turn its errors into one line and an exit status."""
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] == "run":
        gc.disable()  # imports make no garbage. The recorder turns it on again after its own
    try:
        status = _dispatch(argv)
        sys.stdout.flush()
    except HpcprofError as error:
        return _refuse(str(error), error.exit_status)
    except BrokenPipeError:
        # Python flushes stdout again at exit, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error), 2)
    except KeyboardInterrupt:
        return 130
    finally:
        gc.enable()
    return status


def _refuse(message: str, status: int) -> int:
    sys.stderr.write(f"hpcprof: {printable(message)}\n")  # one write: ranks share this stream
    return status

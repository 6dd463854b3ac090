"""Finding the runs in a tree of results, and what their directories' names say."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hpcprof.store.rundir import JOURNAL, LAUNCHER, PROFILE, holds_run

MAX_DEPTH = 8

_SUMMARY = re.compile(r"summaries_([0-9]+)\.npz")
_CONFIGURATION = re.compile(r"([^-]+)(?:-(.+))?-n([1-9][0-9]*)")
_VERSION_PART = re.compile(r"(v|r|rc|a|b|dev|post|py|cu|cuda|rocm)?[0-9].*|dev|nightly|latest")
_BACKENDS = frozenset({"nccl", "rccl", "xccl", "ccl", "gloo", "mpi", "ucc", "horovod"})
# A Slurm job and step, a checksum of the launcher's key, or a time of day; then perhaps a count.
_LAUNCH_ID = re.compile(
    r"([0-9]+-[0-9]+(r[0-9]+)?|([0-9]+-)?[0-9a-f]{8}|[0-9]{8}-[0-9]{6}-[0-9a-f]{4}|[0-9]{5,})"
    r"(-[0-9]+)?"
)
_NOT_RUNS = frozenset({"checkpoints", "__pycache__"})


@dataclass(frozen=True)
class RunFiles:
    """A directory that holds one run."""

    directory: str
    summaries: tuple[tuple[int, str], ...]  # rank and path, in order
    has_profile: bool  # or journals


@dataclass(frozen=True)
class Naming:
    """What `<hardware>-<version>-<backend>-n<ranks>/<model>` says. Empty where it is silent."""

    hardware: str = ""
    version: str = ""
    backend: str = ""
    ranks: int | None = None
    model: str = ""


def parse_name(name: str) -> Naming | None:
    """Versions have dashes of their own, so the backend is a last part that is not like one."""
    match = _CONFIGURATION.fullmatch(name)
    if match is None:
        return None
    version, backend = match[2] or "", ""
    head, _, last = version.rpartition("-")
    if last.lower() in _BACKENDS or (head and not _VERSION_PART.fullmatch(last)):
        version, backend = head, last
    return Naming(match[1], version, backend, int(match[3]))


def name_run(directory: str, launch_id: str | None = None) -> Naming:
    """Read the directory's name and its parent's. A requeue's `DIR.<launch>` reads as `DIR`."""
    parent, name = os.path.split(os.path.abspath(directory))
    name = first_name(parent, name, launch_id)
    if naming := parse_name(os.path.basename(parent)):
        return replace(naming, model=name)
    return parse_name(name) or Naming()


def first_name(parent: str, name: str, launch_id: str | None) -> str:
    """The name that the launch asked for. Models have dots too: `llama3.1` is no sibling."""
    if launch_id:
        return re.sub(rf"(?<=.)\.{re.escape(launch_id)}(-[0-9]+)?$", "", name)
    stem, _, suffix = name.rpartition(".")
    if stem and _LAUNCH_ID.fullmatch(suffix) and os.path.isdir(os.path.join(parent, stem)):
        return stem
    return name


def find_runs(arguments: Iterable[str], problems: list[str], notes: list[str]) -> list[RunFiles]:
    """Every run at or below the arguments, once each."""
    runs: list[RunFiles] = []
    seen: dict[str, bool] = {}  # by real path: whether it leads to a run
    for argument in arguments:
        path = os.path.normpath(argument) if ".." not in argument else argument
        if not os.path.exists(argument):
            problems.append(f"{argument or repr('')}: no such directory")
        elif os.path.isdir(path) and os.path.basename(path) not in _NOT_RUNS:
            # A shell's `results/*` also brings files such as results.txt, which are passed over.
            runs.extend(_walk(path, MAX_DEPTH, seen, problems))
            if not seen[os.path.realpath(path)]:
                notes.append(f"{path}: no summaries or profile in it or below it")
    return runs


def _walk(path: str, depth: int, seen: dict[str, bool], problems: list[str]) -> Iterator[RunFiles]:
    real = os.path.realpath(path)
    if real in seen:
        return
    seen[real] = False
    summaries, children, has_profile = [], [], False
    try:
        with os.scandir(path) as entries:
            for entry in entries:
                if match := _SUMMARY.fullmatch(entry.name):
                    if entry.is_file():
                        summaries.append((int(match[1]), entry.path))
                elif entry.name == PROFILE or (entry.name == JOURNAL and holds_run(Path(path))):
                    has_profile = True
                elif entry.name[0] != "." and entry.name not in _NOT_RUNS and entry.is_dir():
                    children.append(entry.path)
    except OSError as error:
        problems.append(f"{error.filename or path}: {error.strerror}")
        return
    if summaries or has_profile:
        seen[real] = True
        yield RunFiles(path, tuple(sorted(summaries)), has_profile)
        # The process that only started this run's ranks is no run to compare it with.
        children = [child for child in children if os.path.basename(child) != LAUNCHER]
    # A run's own folders may be huge, so they are searched only if the user named the run.
    if depth == MAX_DEPTH or (depth and not seen[real]):
        # A link such as `latest` comes last, so that a run is found under its own name.
        for child in sorted(children, key=lambda child: (os.path.islink(child), child)):
            yield from _walk(child, depth - 1, seen, problems)
            seen[real] |= seen[os.path.realpath(child)]

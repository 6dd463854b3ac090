"""Turning what a killed job left into a closed profile."""

import os
import re
import shutil
from pathlib import Path

from hpcprof.errors import HpcprofError
from hpcprof.store import hdf5, profile_writer
from hpcprof.store.rundir import PROFILE, has_journal
from hpcprof.store.snapshot import Snapshot, read_run

_RANK_FILES = re.compile(r"summaries_\d+\.npz|trace_\d+\.hpt")


def recover(path: Path, output: Path | None = None) -> Snapshot:
    """Close the run at `path`, in place or as a copy in `output`, and give what was read.

    The journals stay unless every rank has ended, so nothing is lost if the run is alive after all.
    """
    snapshot = read_run(path, lazy=False)
    if not snapshot.n_ranks:
        raise HpcprofError(f"{path}: the job ended before its first batch; nothing to recover")
    in_place = output is None or (output.exists() and output.samefile(snapshot.directory))
    if in_place and not path.is_dir() and path.name != PROFILE:
        raise HpcprofError(f"{path}: not the {PROFILE} of a run directory; pass -o with a new one")
    target = snapshot.directory if in_place or output is None else output
    if not in_place:
        _refuse_another_run(snapshot, target)
    elif snapshot.closed and not has_journal(target):
        return snapshot
    try:
        if not in_place:
            target.mkdir(parents=True, exist_ok=True)
        profile_writer.write_closed(snapshot.merged, target, lambda: snapshot.writer_cpu_sec)
        if not in_place:
            _copy_rank_files(snapshot.directory, target)
    except hdf5.ERRORS as error:
        raise HpcprofError(
            f"{target}: cannot write the profile ({hdf5.cause(error)}); "
            "pass -o with a directory of your own that has room"
        ) from error
    return snapshot


def _refuse_another_run(snapshot: Snapshot, target: Path) -> None:
    """An earlier copy of this run may be replaced, and nothing else."""
    if has_journal(target):
        occupied = True
    elif (target / PROFILE).exists():
        starts = _starts(read_run(target))
        occupied = not starts or not starts <= _starts(snapshot)
    else:
        occupied = any(_rank_files(target))
    if occupied:
        raise HpcprofError(f"{target}: it holds another run; pass -o with a new directory")


def _starts(snapshot: Snapshot) -> set[tuple[int, float]]:
    status = snapshot.table("status")
    return set(zip(status["rank"].tolist(), status["start_unix_sec"].tolist(), strict=True))


def _rank_files(directory: Path) -> list[Path]:
    found = directory.glob("*_*.*")
    return [path for path in found if _RANK_FILES.fullmatch(path.name) and path.is_file()]


def _copy_rank_files(source: Path, target: Path) -> None:
    draft = target / f".summaries-{os.urandom(6).hex()}"
    try:
        for path in _rank_files(source):
            shutil.copyfile(path, draft)
            draft.replace(target / path.name)
    finally:
        draft.unlink(missing_ok=True)

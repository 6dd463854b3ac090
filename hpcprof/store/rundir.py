"""A run directory: its names, and how the ranks of a launch agree on one without talking.

`journal/` is the claim. It appears in one rename, already holding the id of its launch, and each
rank then leaves a mark in it. So a rank knows another launch even when an id recurs.
"""

import contextlib
import errno
import itertools
import os
import time
from pathlib import Path

RUNS = "hpcprof-runs"
PROFILE = "profile.h5"
JOURNAL = "journal"
LAUNCH = "launch"
_WRITER_LEFT = "writer-left"


def new_launch_id() -> str:
    """For a launch that no launcher names."""
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def claim(wanted: Path, launch_id: str, rank: int, size: int | None = None) -> Path:
    """`wanted`, or if that holds another run, the first sibling that is free or this launch's."""
    # A default name ends in the id already.
    stem = wanted.name if wanted.name.endswith(f"-{launch_id}") else f"{wanted.name}.{launch_id}"
    names = itertools.chain([wanted.name, stem], (f"{stem}-{n}" for n in itertools.count(2)))
    # With the size, or the further ranks of a larger relaunch would find their places free.
    launch = f"{launch_id} of {size}" if size else launch_id
    return next(path for name in names if _enter(path := wanted.parent / name, launch, rank))


def _enter(directory: Path, launch_id: str, rank: int) -> bool:
    journal = directory / JOURNAL
    # In this order: our own writer makes its profile only after the journal is there.
    finished = (directory / PROFILE).exists()
    if not (journal / LAUNCH).exists():
        if finished:
            return False
        _found_journal(directory, launch_id)
    try:
        return (journal / LAUNCH).read_text() == launch_id and mark(directory, f"rank-{rank}")
    except (FileNotFoundError, NotADirectoryError):
        return False  # a run closed just now, or `journal` is something of the user's


def _found_journal(directory: Path, launch_id: str) -> None:
    draft = directory / f".{JOURNAL}-{os.urandom(6).hex()}"
    draft.mkdir(parents=True)
    try:
        (draft / LAUNCH).write_text(launch_id)
        draft.rename(directory / JOURNAL)
    except OSError as error:
        _remove(draft)
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            raise


def mark(directory: Path, name: str) -> bool:
    """Leave a mark in the journal folder. Only the first to leave it gets True."""
    try:
        (directory / JOURNAL / name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def mark_writer_left(directory: Path) -> None:
    """Tell the ranks still running that the last of them has to close the profile."""
    with contextlib.suppress(OSError):
        mark(directory, _WRITER_LEFT)


def leave(directory: Path, rank: int, n_ranks: int) -> bool:
    """Note a rank's end. True for the one rank that has to close the profile in rank 0's stead."""
    journal = directory / JOURNAL
    try:
        mark(directory, f"ended-{rank}")
        if not (journal / _WRITER_LEFT).exists():
            return False
        kinds = [name.partition("-")[0] for name in os.listdir(journal)]
        # More ranks than this one knows of, where the launcher does not tell the size.
        n_ranks = max(n_ranks, kinds.count("rank"))
        return kinds.count("ended") >= n_ranks and mark(directory, "writer-back")
    except OSError:
        return False  # the profile is whole and the journal gone, or there never was one


def remove_journal(directory: Path) -> None:
    """Remove `journal/` at a stroke, so that no reader or launch meets half of it."""
    gone = directory / f".{JOURNAL}-{os.urandom(6).hex()}"
    with contextlib.suppress(FileNotFoundError):
        (directory / JOURNAL).rename(gone)
        _remove(gone)


def _remove(folder: Path) -> None:
    # NFS keeps a file that is still open elsewhere, under another name, and with it the folder.
    with contextlib.suppress(OSError):
        for entry in folder.iterdir():
            with contextlib.suppress(OSError):
                entry.unlink()
        folder.rmdir()

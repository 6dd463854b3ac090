"""A run directory: its names, and how the ranks of a launch agree on one without talking.

`journal/` is the claim. It appears in one rename, already holding the id of its launch, and each
rank then leaves a mark in it. So a rank knows another launch even when an id recurs.

Where an id always means the same ranks on the same nodes, the caller names its `node`. The node's
ranks then share one file, the roll, with a line for each start and end in place of a mark.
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
JOURNAL_SUFFIX = ".hpj"  # of the files in it
LISTING = "listing.json"
LAUNCH = "launch"
LAUNCHER = "launcher"  # the run of the process that started the ranks, where that is no rank
OWN_RANKS = "own-ranks"  # in `journal/`: ranks that the program started have taken over the run
_WRITER_LEFT = "writer-left"
_ENDED = "ended"


def trace_name(rank: int) -> str:
    return f"trace_{rank}.hpt"


def new_launch_id() -> str:
    """For a launch that no launcher names."""
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def file_name(host: str) -> str:
    return "".join(c if c.isascii() and (c.isalnum() or c in "-.") else "_" for c in host)[:100]


def has_journal(directory: Path) -> bool:
    """Whether it has a run's `journal/`. A user may have a folder of that name too."""
    try:
        with os.scandir(directory / JOURNAL) as entries:
            return any(e.name == LAUNCH or e.name.endswith(JOURNAL_SUFFIX) for e in entries)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:  # its reader will name the cause
        return os.path.isdir(directory / JOURNAL)


def holds_run(directory: Path) -> bool:
    # In this order: the journals go only once the profile is there.
    return has_journal(directory) or os.path.exists(directory / PROFILE)


def claim(
    wanted: Path, launch_id: str, rank: int, size: int | None = None, node: str | None = None
) -> Path:
    """`wanted`, or if that holds another run, the first sibling that is free or this launch's."""
    # A default name ends in the id already.
    stem = wanted.name if wanted.name.endswith(f"-{launch_id}") else f"{wanted.name}.{launch_id}"
    names = itertools.chain([wanted.name, stem], (f"{stem}-{n}" for n in itertools.count(2)))
    # With the size, or the further ranks of a larger relaunch would find their places free.
    launch = f"{launch_id} of {size}" if size else launch_id
    paths = (wanted.parent / name for name in names)
    return next(path for path in paths if _enter(path, launch, rank, node))


def _enter(directory: Path, launch_id: str, rank: int, node: str | None) -> bool:
    journal = directory / JOURNAL
    # In this order: our own writer makes its profile only after the journal is there.
    finished = (directory / PROFILE).exists()
    if not (journal / LAUNCH).exists():
        if finished:
            return False
        _found_journal(directory, launch_id)
    try:
        if (journal / LAUNCH).read_text() != launch_id:
            return False
        if node is None:
            return mark(directory, f"rank-{rank}")
        token = os.urandom(6).hex()
        return _sign(journal, node, rank, token)[str(rank)][0] == token
    except (FileNotFoundError, NotADirectoryError):
        return False  # a run closed just now, or `journal` is something of the user's


def _sign(journal: Path, node: str, rank: int, word: str) -> dict[str, list[str]]:
    """Add a line to the node's roll, and give the words of each rank so far, in order."""
    with open(journal / f"rank-{file_name(node)}", "a+b", buffering=0) as roll:
        line = f"\n{rank} {word}".encode()
        if roll.write(line) < len(line):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        roll.seek(0)
        return _words_in(roll.read())


def _words_in(roll: bytes) -> dict[str, list[str]]:
    lines = roll.decode(errors="replace").splitlines()
    words: dict[str, list[str]] = {}
    for signer, _, signed in (text.partition(" ") for text in lines if text):
        words.setdefault(signer, []).append(signed)
    return words


def ranks_entered(directory: Path) -> set[int]:
    """Those that have claimed their place, by a mark or on a roll. Empty once the run is closed."""
    signers: list[str] = []
    with contextlib.suppress(OSError):
        for path in (directory / JOURNAL).glob("rank-*"):
            signers += _words_in(path.read_bytes()) or [path.name.removeprefix("rank-")]
    return {int(signer) for signer in signers if signer.isdecimal()}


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


def take_over(directory: Path, launch_id: str, rank: int) -> bool:
    """Claim a place in a run for a rank that its program has started. One launch can have them."""
    owner = directory / JOURNAL / OWN_RANKS
    with contextlib.suppress(FileExistsError):
        owner.symlink_to(launch_id)  # made in one step with its content
    return os.readlink(owner) == launch_id and mark(directory, f"own-{rank}")


def remove_launcher(directory: Path) -> None:
    remove_journal(directory / LAUNCHER)
    with contextlib.suppress(OSError):
        (directory / LAUNCHER).rmdir()


def mark_writer_left(directory: Path) -> None:
    """Tell the ranks still running that the last of them has to close the profile."""
    with contextlib.suppress(OSError):
        mark(directory, _WRITER_LEFT)


def leave(directory: Path, rank: int, n_ranks: int, node: str | None = None) -> bool:
    """Note a rank's end. True for the one rank that has to close the profile in rank 0's stead."""
    journal = directory / JOURNAL
    try:
        if node is None:
            mark(directory, f"ended-{rank}")
        else:
            roll = _sign(journal, node, rank, _ENDED)
            if not all(_ENDED in words for words in roll.values()):
                return False  # only a node's last rank goes on
            mark(directory, f"ended-{file_name(node)}+{len(roll)}")
        if not (journal / _WRITER_LEFT).exists():
            return False
        return all_have_left(directory, n_ranks) and mark(directory, "writer-back")
    except OSError:
        return False  # the profile is whole and the journal gone, or there never was one


def all_have_left(directory: Path, n_ranks: int) -> bool:
    """Whether every rank has called `leave`, or the run is closed."""
    try:
        names = os.listdir(directory / JOURNAL)
    except OSError as error:
        return isinstance(error, FileNotFoundError) and os.path.exists(directory / PROFILE)
    ended: dict[str, int] = {}
    for group, _, count in (n.partition("+") for n in names if n.startswith("ended-")):
        ended[group] = max(int(count) if count.isdecimal() else 1, ended.get(group, 0))
    # More ranks than this one knows of, where the launcher does not tell the size.
    return sum(ended.values()) >= max(n_ranks, sum(name.startswith("rank-") for name in names))


def remove_journal(directory: Path) -> None:
    """Remove `journal/` at a stroke, so that no reader or launch meets half of it."""
    if not has_journal(directory):
        return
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

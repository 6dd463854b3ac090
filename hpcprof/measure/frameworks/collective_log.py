"""Telling the recorder of the collectives that this rank enters. It knows nothing of PyTorch."""

from _thread import get_ident
from threading import main_thread
from time import monotonic

from hpcprof.measure.runtime import channel, link
from hpcprof.native import _stacks, _timer
from hpcprof.text import format_ranges
from hpcprof.wire.records import EnteredCollective, LeftCollective, SeenGroup

_MOST_SITES = 4096
_LEFT = channel.line_start(LeftCollective) + b"%.7f]\n"
_set_waiting = getattr(_stacks, "set_waiting", bool)

_main_thread = main_thread().ident
_waited_sec = 0.0
_open: tuple[float, float] | None = None  # its start, and the thread's other waits until then
_generation = 0  # counts the recorders that this process has joined


class Group:
    """Ranks that count their collectives together: a process group, or a sender and a receiver."""

    def __init__(self, name: str, ranks: list[int]) -> None:
        self.name, self.ranks = name, ranks
        self.number = 0  # of the latest
        self.told_in = -1
        self.line_starts: dict[tuple[str, str], bytes] = {}  # by call and site


def waited_sec() -> float:
    """The main thread's time in finished collectives, outside MPI and `wait=True` regions."""
    return _waited_sec


def issued(call: str, site: str, group: Group, number: int, n_bytes: int) -> None:
    """A collective that goes on by itself, on a GPU or in the background."""
    channel.send_line(b"%s%d,%d,null]\n" % (_line_start(call, site, group), number, n_bytes))


def blocks(call: str, site: str, group: Group, number: int, n_bytes: int | None) -> bool:
    """This thread now waits for a collective. With no bytes, it is one that was issued before.

    Call `left` if this gives True. Only the main thread's waiting holds up the rank.
    """
    global _open
    if _open or get_ident() != _main_thread:
        if n_bytes is not None:
            issued(call, site, group, number, n_bytes)
        return False
    start, size = _line_start(call, site, group), b"null" if n_bytes is None else b"%d" % n_bytes
    _open = monotonic(), _timer.thread_wait_sec()
    channel.send_line(b"%s%d,%s,%.7f]\n" % (start, number, size, _open[0]))
    _set_waiting(True)
    return True


def left() -> None:
    global _open, _waited_sec
    if _open and get_ident() == _main_thread:
        (start, other_sec), _open, now = _open, None, monotonic()
        _set_waiting(False)
        _waited_sec += max(now - start - (_timer.thread_wait_sec() - other_sec), 0.0)
        channel.send_line(_LEFT % now)


def _line_start(call: str, site: str, group: Group) -> bytes:
    """Of an EnteredCollective. The recorder is first told of a group that is new to it."""
    if group.told_in != _generation:
        group.told_in = _generation
        channel.send(SeenGroup(group.name, format_ranges(group.ranks), len(group.ranks)))
    if (start := group.line_starts.get((call, site))) is None:
        start = channel.line_start(EnteredCollective, call, site, group.name)
        if len(group.line_starts) < _MOST_SITES:
            group.line_starts[call, site] = start
    return start


def _begin(address: str | None) -> None:
    global _generation, _open, _main_thread  # which a fork changes
    _generation, _open, _main_thread = _generation + 1, None, main_thread().ident


link.on_join(_begin)

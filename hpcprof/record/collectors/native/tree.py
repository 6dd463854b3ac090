"""A rank's tree of sampled paths. Only a path that takes some share of the time gets a row."""

from hpcprof.record.collectors.native.frames import Frame
from hpcprof.store.schema import NativeStack
from hpcprof.store.sheet import Sheet

MAX_CANDIDATES = 3072


def least_ns(all_ns: int, n_rows: int) -> float:
    """The time that earns a row: three samples, or a thousandth of all.

    It doubles with every 400 rows. So there are never more than 4,000, and start-up cannot take
    the room that a later hot spot needs.
    """
    return max(all_ns / 1000, 5e6) * 2 ** (n_rows / 400)


def is_due(total_ns: int, sent_ns: int, all_ns: int) -> bool:
    """Most rows gain a sample or two in a tick. To spare journals, they wait till it matters."""
    return total_ns - sent_ns > min(sent_ns / 16, all_ns / 200)


class _Node:
    """Times are lists of work, MPI and spinning."""

    __slots__ = ("below", "frame", "has_folded", "own", "parent", "row", "sent_ns", "thread")

    def __init__(self, parent: "_Node | None", frame: Frame, thread: int) -> None:
        self.parent, self.frame, self.thread = parent, frame, thread
        self.own = [0, 0, 0]
        self.below = [0, 0, 0]  # in its descendants that have no row
        self.row = -1
        self.sent_ns = 0
        self.has_folded = False  # a row "(other)" holds `below`


class Tree:
    def __init__(self, sheet: Sheet, folded: Frame) -> None:
        self._sheet, self._folded = sheet, folded
        self._roots: dict[int, _Node] = {}
        self._shown: dict[tuple[_Node, Frame], _Node] = {}
        self._candidates: dict[tuple[_Node, Frame], _Node] = {}
        self._touched: set[_Node] = set()
        self._unsent: set[_Node] = set()

    def add(self, thread: int, path: list[Frame], state: int, ns: int, all_ns: int) -> None:
        if thread not in self._roots:
            self._roots[thread] = _Node(None, self._folded, thread)
        if len(self._candidates) > MAX_CANDIDATES:
            self._candidates.clear()  # their time stays in "(other)"
        node = holder = self._roots[thread]
        least = least_ns(all_ns, len(self._shown))
        for frame in path:
            key = node, frame
            if child := self._shown.get(key):
                node = holder = child
                continue
            child = self._candidates.get(key) or _Node(node, frame, thread)
            if node is holder and sum(child.own) + sum(child.below) + ns >= least:
                self._candidates.pop(key, None)
                self._shown[key] = holder = child
                node.below = [
                    a - b - c for a, b, c in zip(node.below, child.own, child.below, strict=True)
                ]
                self._put(node)
                self._put(child)
            else:
                self._candidates[key] = child
                node.below[state] += ns
            node = child
        node.own[state] += ns
        self._touched.add(holder)

    def put_changes(self, all_ns: int, everything: bool) -> None:
        self._unsent |= self._touched
        for node in list(self._unsent if everything else self._touched):
            if everything or is_due(sum(node.own) + sum(node.below), node.sent_ns, all_ns):
                self._put(node)
                self._unsent.remove(node)
        self._touched.clear()

    def _put(self, node: _Node) -> None:
        if node.parent:
            node.row = self._put_row(node, node.parent.row, node.frame, node.thread, node.own)
        if any(node.below) or node.has_folded:
            node.has_folded = True
            self._put_row((node,), node.row, self._folded, node.thread, node.below)
        node.sent_ns = sum(node.own) + sum(node.below)

    def _put_row(self, key: object, parent: int, frame: Frame, thread: int, ns: list[int]) -> int:
        work, mpi, idle = ns
        times = work // 1000, mpi // 1000, idle // 1000
        return self._sheet.put(key, NativeStack(parent, frame.row_on(self._sheet), thread, *times))

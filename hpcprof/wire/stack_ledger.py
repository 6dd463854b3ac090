"""The reading side of the stack sampler's ledger: one Python's tree of sampled stacks."""

import struct
from typing import NamedTuple

from hpcprof.wire.ledger import HEADER, Ledger
from hpcprof.wire.sightings import RingReader

MAX_NODES = 6144
_TOTALS = struct.Struct("=QQQQ")  # own CPU, samples, nodes, the sampled thread
_HERE = struct.Struct("=IIIIQQ")  # version, then the fields of Here
_NODE = struct.Struct("=iIIIQQ")
_HERE_AT = HEADER.size + _TOTALS.size
_NODES_AT = _HERE_AT + _HERE.size
TEXTS_AT = _NODES_AT + MAX_NODES * _NODE.size
_MAX_TEXT_BYTES = 2049
MAX_SIGHTINGS = 2048
_SIGHTING = struct.Struct("=QiHH")
_SIGHTINGS_AT = TEXTS_AT + (1 << 18)
_COLLECTIONS = struct.Struct("=QQQQ")  # since when one goes on, then time, count and the longest
_COLLECTIONS_AT = _SIGHTINGS_AT + 8 + MAX_SIGHTINGS * _SIGHTING.size
# A sighting's flags.
IN_WAIT_REGION, WAITING, COLLECTING, ASLEEP, BLOCKED, NO_STATE = 1, 2, 4, 8, 16, 32

Node = tuple[int, int, int, int, int, int]  # parent, function, file, line, work_ns, wait_ns


class Here(NamedTuple):
    """The line on which the program was last seen."""

    function: int
    file: int
    line: int
    since_ns: int
    seen_ns: int


class StackLedger:
    """Functions and files are offsets, which `text` turns into names."""

    def __init__(self, ledger: Ledger) -> None:
        self._memory = ledger.memory
        self._texts: dict[int, str] = {}
        self._sightings = RingReader(_SIGHTINGS_AT, _SIGHTINGS_AT + 8, _SIGHTING, MAX_SIGHTINGS)

    def own_cpu_ns(self) -> int:
        return int(_TOTALS.unpack_from(self._memory, HEADER.size)[0])

    def thread_id(self) -> int:
        return int(_TOTALS.unpack_from(self._memory, HEADER.size)[3])

    def nodes(self) -> list[Node]:
        n_nodes = min(_TOTALS.unpack_from(self._memory, HEADER.size)[2], MAX_NODES)
        return list(_NODE.iter_unpack(self._memory[_NODES_AT : _NODES_AT + n_nodes * _NODE.size]))

    def sightings(self) -> list[tuple[int, ...]]:
        """The new samples: time, node, path of the innermost region, and flags."""
        return self._sightings.take(self._memory)

    def collections(self, now_ns: int) -> tuple[int, int, int]:
        """Of Python's garbage collections: the time in all, their number, and the longest."""
        if len(self._memory) < _COLLECTIONS_AT + _COLLECTIONS.size:
            return 0, 0, 0
        since_ns, ns, counts, longest_ns = _COLLECTIONS.unpack_from(self._memory, _COLLECTIONS_AT)
        open_ns = max(now_ns - since_ns, 0) if since_ns else 0
        return ns + open_ns, counts, max(longest_ns, open_ns)

    def text(self, offset: int) -> str:
        if offset not in self._texts:
            data = self._memory[TEXTS_AT + offset : TEXTS_AT + offset + _MAX_TEXT_BYTES]
            self._texts[offset] = data.partition(b"\0")[0].decode("utf-8", "replace")
        return self._texts[offset]

    def here(self) -> Here | None:
        for _ in range(3):  # the version is odd while the sampler writes
            read = _HERE.unpack_from(self._memory, _HERE_AT)
            if read[-1] and not read[0] % 2 and read == _HERE.unpack_from(self._memory, _HERE_AT):
                return Here(*read[1:])
        return None

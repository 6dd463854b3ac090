"""Writing `summaries_<rank>.npz` with the standard library: the recorder loads no numpy."""

import os
import struct
import sys
import zlib
from array import array
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

FORMAT_VERSION = 1  # of the summaries alone; a new key leaves it as it is
MAX_EPOCHS = 4096  # a phase with more is summed up in N_SHARES equal shares of them
N_SHARES = 1024

# Flags: UTF-8 names. Stored, not deflated, and dated 1 January 1980.
_MEMBER = struct.Struct("<5H3IHH")
_MEMBER_START = (20, 0x800, 0, 0, 0x21)


class Epochs(NamedTuple):
    """A phase's epochs, or equal shares of them."""

    total: int  # how many epochs they cover
    time_sec: "array[float]"
    samples: "array[float]"
    rate: "array[float]"


def encode(phases: Mapping[str, Epochs], elapsed_sec: float, n_ranks: int, ended: bool) -> bytes:
    longest = max(phases.values(), key=lambda phase: len(phase.rate), default=None)
    length, total = (len(longest.rate), longest.total) if longest else (0, 0)
    firsts = range(length) if total == length else (i * total // length for i in range(length))
    members = {"epoch": _npy(array("q", firsts))}
    for name, phase in phases.items():
        members[f"{name}_time"] = _npy(phase.time_sec)
        members[f"{name}_samples"] = _npy(phase.samples)
        members[f"{name}_rate"] = _npy(phase.rate)
        if phase.total != len(phase.rate):
            members[f"{name}_epochs"] = _npy(array("q", [phase.total]), scalar=True)
    members["elapsed_sec"] = _npy(array("d", [elapsed_sec]), scalar=True)
    for key, value in (("hpcprof_format", FORMAT_VERSION), ("n_ranks", n_ranks), ("ended", ended)):
        members[key] = _npy(array("q", [value]), scalar=True)
    return _zip(members)


class SummaryFile:
    """A rank's summaries. It gives way for good to a file of that name that is not its own."""

    def __init__(self, directory: Path, rank: int) -> None:
        self.rank = rank
        self.path = directory / f"summaries_{rank}.npz"
        self._draft = directory / f".summaries_{rank}.tmp"
        self._written: tuple[int, ...] | None = None
        self._given_way = False

    def write(self, data: bytes) -> None:
        if self._given_way:
            return
        try:
            self._draft.write_bytes(data)
            # After the slow part, to leave the program the least time to come in between.
            draft, present = _identity(self._draft), _identity(self.path)
            self._given_way = present not in (None, self._written)
            if not self._given_way:
                os.replace(self._draft, self.path)
                self._written = draft
        except OSError:
            self._discard()
            raise
        if self._given_way:
            self._discard()

    def remove(self) -> None:
        """Make way for a rank that takes over this number from a launcher."""
        with suppress(OSError):
            self.path.unlink()

    def _discard(self) -> None:
        with suppress(OSError):
            self._draft.unlink()


def _identity(path: Path) -> tuple[int, ...] | None:
    """Its size and last bytes, which hold checksums. Times may change on a network."""
    try:
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            end = os.pread(file.fileno(), 4096, max(status.st_size - 4096, 0))
    except FileNotFoundError:
        return None
    return status.st_size, zlib.crc32(end)


def _npy(values: "array[float] | array[int]", scalar: bool = False) -> bytes:
    kind = ("<" if sys.byteorder == "little" else ">") + ("f8" if values.typecode == "d" else "i8")
    shape = () if scalar else (len(values),)
    header = f"{{'descr': '{kind}', 'fortran_order': False, 'shape': {shape}, }}".ljust(117) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + bytes(values)


def _zip(members: Mapping[str, bytes]) -> bytes:
    """As `zipfile` would, whose imports every rank would pay for."""
    body, listing = bytearray(), bytearray()
    for key, data in members.items():
        name = f"{key}.npy".encode()
        member = _MEMBER.pack(*_MEMBER_START, zlib.crc32(data), len(data), len(data), len(name), 0)
        listing += b"PK\1\2\x14\0" + member + struct.pack("<3H2I", 0, 0, 0, 0, len(body)) + name
        body += b"PK\3\4" + member + name + data
    count = len(members)
    end = b"PK\5\6" + struct.pack("<4H2IH", 0, 0, count, count, len(listing), len(body), 0)
    return bytes(body + listing + end)

"""Reading a rank's trace_N.hpt, which is a copy of its trace ledger (native/core/trace.h).

The file may be cut short, or be written while it is read. A record that is not whole is left out.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcprof.errors import HpcprofError

THREAD, REGION, MPI, FILE, SEND, RECEIVE, CANCELLING = range(1, 8)  # the kinds of record
CANCELLED = 2  # a message's `end`
PAGE_RECORDS = 128
_MAGIC = b"HPCLEDG1"
_PAGE_BYTES = 4096
_TEXT_AT, _PAGES_AT = 4096, 4096 + (1 << 18)
_RECORD = np.dtype(
    [("start", "<i8"), ("end", "<i8"), ("amount", "<i8"), ("what", "<u4"), ("detail", "<i4")]
)
FIRST_RECORD = _PAGES_AT // _RECORD.itemsize  # records refer to others by their place in the file


class TraceRecords(NamedTuple):
    records: NDArray[Any]
    kinds: NDArray[Any]  # 0 for a record that is not in use
    names: NDArray[Any]
    threads: NDArray[Any]  # pid << 32 | tid
    text: bytes

    def name(self, number: int) -> str:
        return self.text[number : self.text.find(b"\0", number)].decode("utf-8", "replace")


def read(path: Path) -> TraceRecords:
    with open(path, "rb") as file:
        head = file.read(_PAGES_AT)
        if not _MAGIC.startswith(head[: len(_MAGIC)]):
            raise HpcprofError(f"{path}: not a trace of hpcprof's; restore it, or remove it")
        data = file.read()
    whole = len(data) - len(data) % _RECORD.itemsize
    records = np.frombuffer(data[:whole] + bytes(-whole % _PAGE_BYTES), _RECORD)
    pages = records.reshape(-1, PAGE_RECORDS)
    is_written = (pages["what"] != 0) & (pages["start"] != 0)
    is_written[:, 0] &= pages["what"][:, 0] == THREAD
    # A page that was copied while it filled may have a gap. Later messages would be miscounted.
    is_written = np.logical_and.accumulate(is_written, axis=1).ravel()
    kinds = np.where(is_written, records["what"] & 255, 0)
    threads = np.repeat(pages["start"][:, 0], PAGE_RECORDS)
    return TraceRecords(records, kinds, records["what"] >> 8, threads, head[_TEXT_AT:] + b"\0")

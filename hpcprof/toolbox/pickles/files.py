"""Scanning a file, whose format is told by its contents.

The file is open twice. The scanner leads, and skips over data. As protocol 5 gives an array's
dtype only after its bytes, a second reader follows and compresses them. Neither ever goes back,
which a gzip stream could do only by starting again.
"""

import codecs
import contextlib
import dataclasses
import gzip
import io
import os
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from hpcprof.errors import HpcprofError
from hpcprof.text import format_bytes
from hpcprof.toolbox.pickles.arguments import TORCH_MAGIC, ScanError
from hpcprof.toolbox.pickles.result import Inspection
from hpcprof.toolbox.pickles.scanner import UNKNOWN, Scanner
from hpcprof.toolbox.pickles.tally import Layout, Progress, Tally, no_progress
from hpcprof.toolbox.pickles.values import Import, Span

_PIECE_BYTES = 4 << 20
_TAKES = "inspect takes pickles, gzip-compressed pickles and torch.save archives"
_OTHER_FORMATS = {
    b"\x93NUMPY": "a numpy .npy file",
    b"\x89HDF": "an HDF5 file",
    b"BZh": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x04\x22\x4d\x18": "compressed with lz4",
    b"\x78\x5e": "compressed with zlib",
    b"\x78\x9c": "compressed with zlib",
    b"version https://git-lfs": "a Git LFS pointer",
}


class _Follower:
    """Feeds a stream to the tally, front to back. With no tally it reads nothing."""

    def __init__(self, stream: IO[bytes], tally: Tally | None, report: Callable[[], None]) -> None:
        self._stream, self._tally, self._report = stream, tally, report
        self._position = 0

    def array(self, span: Span, layout: Layout) -> None:
        if self._tally is None or span.start < self._position:
            return  # two arrays that share their bytes count once
        self.in_band_to(span.start)
        pieces = self._read(span.length)
        if span.codec:  # before protocol 3, bytes are written as text
            texts = codecs.iterdecode(pieces, span.codec, "replace")
            pieces = (text.encode("latin1", "replace") for text in texts)
        self._tally.add_buffer(layout, pieces)

    def in_band_to(self, end: int) -> None:
        if self._tally is not None:
            for piece in self._read(end - self._position):
                self._tally.add_in_band(piece)

    def _read(self, count: int) -> Iterator[bytes]:
        while count > 0:
            if not (piece := self._stream.read(min(count, _PIECE_BYTES))):
                raise EOFError
            self._position += len(piece)
            count -= len(piece)
            self._report()
            yield piece


def decompressed(raw: io.BufferedReader) -> io.BufferedReader:
    return _buffered(gzip.GzipFile(fileobj=raw)) if raw.peek(2).startswith(b"\x1f\x8b") else raw


def scan_file(
    path: str, tally: Tally | None, progress: Progress = no_progress
) -> tuple[Inspection, list[str]]:
    """What the file holds, and the modules that it imports. With no tally, sizes are left at 0."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise HpcprofError(f"{path}: not a regular file; {_TAKES}")
        with open(path, "rb") as lead, open(path, "rb") as follow:
            return _scan(path, lead, follow, status.st_size, tally, progress)
    except EOFError:
        raise HpcprofError(
            f"{path}: truncated, as it ends in the middle of its data; copy or save it again"
        ) from None
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, UnicodeError) as error:
        raise HpcprofError(
            f"{path}: a truncated or damaged archive ({error}); copy or save it again"
        ) from None
    except OSError as error:
        raise HpcprofError(f"{path}: {error.strerror or error}") from None


def _scan(
    path: str,
    lead_raw: io.BufferedReader,
    follow_raw: io.BufferedReader,
    file_bytes: int,
    tally: Tally | None,
    progress: Progress,
) -> tuple[Inspection, list[str]]:
    lead, follow = decompressed(lead_raw), decompressed(follow_raw)
    head = lead.peek(32)[:32]
    if not head:
        raise HpcprofError(f"{path}: empty; {_TAKES}")
    for magic, what in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise HpcprofError(f"{path}: {what}; {_TAKES}")
    is_zip = head.startswith((b"PK\x03\x04", b"PK\x05\x06"))

    def report() -> None:
        done = follow_raw.tell() if is_zip else (lead_raw.tell() + follow_raw.tell()) // 2
        progress("scanning", min(done, file_bytes), file_bytes)

    notes: list[str] = []
    trailing_bytes = 0
    if is_zip:
        kind, scanner = "torch zip", _scan_zip(path, lead, follow, tally, report, notes)
    else:
        kind, scanner, trailing_bytes = _scan_stream(path, lead, follow, tally, report)
    if trailing_bytes:
        notes.append(
            f"{format_bytes(trailing_bytes)} of data after the first pickle is not counted"
        )
    if scanner.missing_buffers:
        notes.append(f"{scanner.missing_buffers} out-of-band buffers are not in this file")
    if Import("", UNKNOWN) in scanner.imports:
        notes.append("the list of imports is incomplete: some names are known only by loading")
    result = dataclasses.replace(
        (tally or Tally()).finish(),
        path=path,
        format=kind,
        gzip=lead is not lead_raw,
        protocol=scanner.protocol or None,  # 0 and 1 do not say which they are
        file_bytes=file_bytes,
        trailing_bytes=trailing_bytes,
        imports=tuple(sorted(".".join(filter(None, name)) for name in scanner.imports)),
        notes=tuple(notes),
    )
    return result, sorted({name.module for name in scanner.imports})


def _scan_stream(
    path: str, lead: IO[bytes], follow: IO[bytes], tally: Tally | None, report: Callable[[], None]
) -> tuple[str, Scanner, int]:
    follower = _Follower(follow, tally, report)
    scanner = Scanner(lead, follower.array, report)
    with _explained(path, scanner, lead):
        is_torch = scanner.scan() == TORCH_MAGIC
        storages = scanner.scan_torch_legacy() if is_torch else []
    end = lead.tell()
    for storage in storages:
        follower.array(Span(end + 8, storage.size_bytes, None, b""), storage.layout)
        end += 8 + storage.size_bytes  # each follows its count of elements
    follower.in_band_to(end)
    trailing_bytes = lead.seek(0, os.SEEK_END) - end
    if trailing_bytes < 0:
        raise EOFError
    return "torch legacy" if is_torch else "pickle", scanner, trailing_bytes


def _scan_zip(
    path: str,
    lead: IO[bytes],
    follow: IO[bytes],
    tally: Tally | None,
    report: Callable[[], None],
    notes: list[str],
) -> Scanner:
    with _open_zip(path, lead) as leading, _open_zip(path, follow) as following:
        members = sorted(following.infolist(), key=lambda member: member.header_offset)
        by_name = {member.filename.partition("/")[2]: member for member in members}
        if "data.pkl" not in by_name:
            raise HpcprofError(f"{path}: a zip archive, but not from torch.save; {_TAKES}")
        if len(by_name) < len(members):  # torch might load another data.pkl than was scanned
            raise HpcprofError(f"{path}: damaged, as two members have one name; save it again")
        main = by_name.pop("data.pkl")
        with _buffered(leading.open(main.filename)) as stream, following.open(main) as data:
            follower = _Follower(data, tally, report)
            scanner = Scanner(stream, follower.array, report)
            with _explained(path, scanner, stream):
                scanner.scan()
            follower.in_band_to(main.file_size)
        layouts = {f"data/{key}": storage.layout for key, storage in scanner.storages.items()}
        if missing := layouts.keys() - by_name.keys():
            raise HpcprofError(f"{path}: damaged, as it lacks {min(missing)}; save it again")
        if "constants.pkl" in by_name:
            notes.append("it is TorchScript, and holds code besides what it imports")
        for name, member in by_name.items():
            with following.open(member) as data:
                follower = _Follower(data, tally, report)
                if name in layouts:
                    follower.array(Span(0, member.file_size, None, b""), layouts[name])
                follower.in_band_to(member.file_size)
    return scanner


@contextlib.contextmanager
def _open_zip(path: str, stream: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(stream) as archive:
            yield archive
    except (RuntimeError, ValueError) as error:  # encrypted, or compressed in an unknown way
        raise HpcprofError(f"{path}: a zip archive that cannot be read ({error})") from None


@contextlib.contextmanager
def _explained(path: str, scanner: Scanner, stream: IO[bytes]) -> Iterator[None]:
    try:
        yield
    except (ScanError, EOFError) as error:
        # The oldest protocols have no signature, and a few bytes of anything can pass for them.
        is_cut_gzip = isinstance(error, EOFError) and bool(error.args)
        if not scanner.protocol and scanner.opcodes < 8 and not is_cut_gzip:
            raise HpcprofError(f"{path}: not a pickle; {_TAKES}") from None
        if isinstance(error, EOFError):
            raise
        raise HpcprofError(
            f"{path}: cannot be scanned past byte {stream.tell()}: {error}"
        ) from None


def _buffered(stream: Any) -> io.BufferedReader:
    """The scanner reads single bytes, which gzip and zipfile serve slowly."""
    return io.BufferedReader(stream, 1 << 16)

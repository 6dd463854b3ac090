"""Opening a zip archive that nobody has vouched for."""

import contextlib
import os
import zipfile
from collections.abc import Iterator
from io import BufferedReader
from typing import IO, cast

from hpcprof.errors import HpcprofError
from hpcprof.text import format_bytes
from hpcprof.toolbox.pickles.formats import TRUNCATED, unpacked

MAX_DIRECTORY_BYTES = 32 << 20  # about 400,000 members


class Archive:
    def __init__(self, stream: IO[bytes]) -> None:
        with _zip_errors():
            self._zip = zipfile.ZipFile(cast(IO[bytes], _Limited(stream)))
        files = [member for member in self._zip.infolist() if not member.filename.endswith("/")]
        files.sort(key=lambda member: member.header_offset)
        self.sizes = {member.filename: member.file_size for member in files}  # in file order
        if len(self.sizes) < len(files):  # loading might take the one that was not scanned
            raise HpcprofError("damaged, as two members have one name; save it again")
        if sum(member.compress_size for member in files) > stream.seek(0, os.SEEK_END):
            raise HpcprofError("damaged, as its members overlap; save it again")

    def open(self, name: str) -> BufferedReader:
        with _zip_errors():
            return unpacked("zip", lambda: self._zip.open(name))

    def torch_format(self) -> str | None:
        names = {name.partition("/")[2] for name in self.sizes}  # torch puts all in one folder
        if "archive_format" in names:
            return "torch export"
        return "torch zip" if "data.pkl" in names and names & {"version", ".data/version"} else None


@contextlib.contextmanager
def in_member(name: str) -> Iterator[None]:
    """Put a member's name before the errors of a block."""
    try:
        yield
    except (EOFError, HpcprofError) as error:
        cause = TRUNCATED if isinstance(error, EOFError) else error
        raise HpcprofError(f"member {name!r}: {cause}") from None


class _Limited:
    """zipfile takes the whole list of members in one read. This refuses one that is too long."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable

    def read(self, count: int = -1) -> bytes:
        if count > MAX_DIRECTORY_BYTES:
            raise HpcprofError(
                f"its list of members is {format_bytes(count)}, and inspect reads at most "
                f"{format_bytes(MAX_DIRECTORY_BYTES)}; check that it is whole, or save it in parts"
            )
        return self._stream.read(count)


@contextlib.contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, UnicodeError) as error:
        raise HpcprofError(
            f"a truncated or damaged archive ({error}); copy or save it again"
        ) from None
    except (OverflowError, RuntimeError, ValueError) as error:  # encrypted, for example
        raise HpcprofError(f"a zip archive that cannot be read ({error})") from None

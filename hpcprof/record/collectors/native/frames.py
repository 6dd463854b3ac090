"""The libraries and frames that the sampler has described, their names, and their totals."""

import os
import re
from typing import NamedTuple

from hpcprof.record.symbols.names import Address, Names
from hpcprof.store.schema import OWN_CODE, UNKNOWN_LINE, NativeFrame, NativeLibrary
from hpcprof.store.sheet import Sheet
from hpcprof.text import FOLDED
from hpcprof.wire import sampler as wire

# A frame's kind. docs/sampling.md explains them.
NATIVE, PYTHON, INTERPRETER, MPI, IDLE, NOTE = "native python interpreter mpi idle note".split()  # noqa: SIM905

_OWN_FOLDER = os.path.realpath(__file__).rsplit("/", 4)[0] + "/native/"
_ROLES = re.compile(
    r"(?P<interpreter>libpython3|python[\d.]*t?$)"
    r"|(?P<mpi>libmpi(ch|fort|cxx)?[._-]|libmpich|libopen-(pal|rte)|libpmix|mca_|libmca_)"
    r"|(?P<openmp>lib(g|i|nv)?omp5?[.-])"
    r"|(?P<system>libc[.-]|libpthread|libm[.-]|ld-|\[vdso)"
)


class Library:
    def __init__(self, path: str) -> None:
        self.path = path
        self.name = os.path.basename(path)
        match = _ROLES.match(self.name)
        self.role = "own" if path.startswith(_OWN_FOLDER) else match.lastgroup if match else None
        self.file: tuple[str, int, int] | None = None  # once the sampler has opened it
        self.ns = [0, 0, 0, 0]  # as NativeLibrary's columns
        self.row = -1

    def put(self, sheet: Sheet) -> int:
        self.row = sheet.put(self, NativeLibrary(self.path, *(ns // 1000 for ns in self.ns)))
        return self.row


class Traits(NamedTuple):
    """What a native function's name and library say of it. meaning.py works them out once."""

    is_mpi: bool
    is_shown: bool
    starts_team: bool


class Frame:
    """A native function, a line of Python, or a note that stands for frames that are not shown."""

    __slots__ = (
        *("address", "file", "function", "kind", "library", "line", "row", "traits"),
        *("self_ns", "sent_ns", "total_ns", "work_ns"),
    )

    def __init__(self, function: str, kind: str, library: Library | None = None) -> None:
        self.function, self.kind, self.library = function, kind, library
        self.file, self.line = "", 0
        self.address: Address | None = None
        self.traits: Traits | None = None  # until a stack with it has been given a meaning
        self.self_ns = self.work_ns = self.total_ns = self.sent_ns = 0
        self.row = -1

    def put(self, sheet: Sheet) -> int:
        library = self.library.row if self.library else -1
        times = self.self_ns // 1000, self.work_ns // 1000, self.total_ns // 1000
        row = NativeFrame(self.function, self.kind, library, self.file, self.line, *times)
        self.row, self.sent_ns = sheet.put(self, row), self.total_ns
        return self.row

    def row_on(self, sheet: Sheet) -> int:
        return self.row if self.row >= 0 else self.put(sheet)


class Frames:
    def __init__(self, sheet: Sheet, names: Names) -> None:
        self._sheet, self._names = sheet, names
        self._libraries: list[Library] = []
        self._at: dict[Address, int] = {}
        self._named: dict[tuple[Library | None, str], Frame] = {}
        self.renames = 0  # of frames whose stacks had a meaning already
        self.unknown_library = Library("[unknown]")
        self.cut, self.unknown_line = Frame("(unknown callers)", NOTE), Frame(UNKNOWN_LINE, NOTE)
        self.folded, self.idle = Frame(FOLDED, NOTE), Frame("(spinning)", IDLE)
        self.interpreter = Frame("(interpreter)", NOTE)
        self.importing = Frame("(import)", PYTHON)
        self.numbered = [
            self.cut,  # MOVED_ON is only a mark
            self.cut,
            Frame("(unknown)", NATIVE, self.unknown_library),
            Frame(FOLDED, PYTHON),
            self.importing,
            Frame(OWN_CODE, NOTE),
        ]
        self.unknown_library.put(sheet)

    def take(self, record: wire.Record) -> None:
        if isinstance(record, wire.LibrarySeen):
            self._libraries.append(Library(record.path))
            self._libraries[-1].put(self._sheet)
        elif isinstance(record, wire.LibraryOpened):
            library = self._libraries[record.library]
            library.file = library.path, record.size, record.mtime_sec
        elif isinstance(record, wire.Function):
            self.numbered.append(self._function(self._libraries[record.library], record.start))
        elif isinstance(record, wire.PythonLine):
            frame = Frame(record.function, PYTHON)
            frame.file, frame.line = record.file, record.line
            self.numbered.append(frame)

    def mpi_call(self, name: str) -> Frame:
        return self._named.get((None, name)) or self._named.setdefault(
            (None, name), Frame(name, MPI)
        )

    def rename(self, addresses: list[Address]) -> None:
        for address in addresses:
            number = self._at[address]
            frame = self.numbered[number]
            if lines := self._names.lines.get(address):
                _, frame.file, frame.line = lines[1]
            elif name := self._names.functions[address]:
                frame.function = name
                self.renames += frame.traits is not None
                frame.traits = None
                # A compiler's copies of a function, and a name's overloads, are one frame.
                self.numbered[number] = self._named.setdefault((frame.library, name), frame)
            if frame.row >= 0:
                frame.put(self._sheet)

    def _function(self, library: Library, start: int) -> Frame:
        kind = INTERPRETER if library.role == "interpreter" else NATIVE
        frame = Frame(library.name if start < 0 else f"{library.name}+{start:#x}", kind, library)
        if library.file and start >= 0 and (library.file, start) not in self._at:
            frame.address = library.file, start
            self._at[frame.address] = len(self.numbered)
            self._names.ask(frame.address)
        return frame

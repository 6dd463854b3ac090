"""The process behind symbols.py. It runs as a script, with the standard library alone.

It reads `[[path, size, mtime, return address], ...]` from stdin, marshalled, as json takes long to
import. It answers on stderr, with an index, a tab and a name on each line: first from the symbol
tables, which is quick, then from the line tables.
"""

import _socket
import bisect
import contextlib
import ctypes
import marshal
import mmap
import os
import resource
import struct
import sys
import time
from collections.abc import Callable, Iterator

MAX_NAME = 200
# Every rank on a node may be doing this at once, and their memory is the job's.
ADDR2LINE_BYTES, ADDR2LINE_CPU_SEC = 1 << 30, 30
TAKE_TURNS_BYTES = 4 << 20  # of debugging information

_SECTION = struct.Struct("=IIQQQQI20x")  # name, type, flags, address, offset, size, link
_SYMBOL = struct.Struct("=IBxHQQ")  # name, info, section, address, size
_SYMTAB, _DYNSYM, _FUNCTION, _PR_SET_PDEATHSIG, _SIGKILL = 2, 11, 2, 1, 9
_libc = ctypes.CDLL(None)


class Elf:
    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        if self._data[:5] != b"\x7fELF\x02":
            raise ValueError(f"{path} is not a 64-bit ELF file")
        start, count, names = struct.unpack_from("=Q12xHH", self._data, 40)
        headers = list(_SECTION.iter_unpack(self._data[start : start + count * _SECTION.size]))
        self._headers = headers
        self._sections = {self._text(headers[names][4] + h[0]): h for h in headers}

    def functions(self, addresses: list[int]) -> dict[int, str]:
        """The function that holds each address. The nearest one would often be the wrong one."""
        wanted, found = sorted(addresses), {}
        for _, kind, _, _, offset, size, link in self._headers:
            if kind not in (_SYMTAB, _DYNSYM):
                continue
            table = memoryview(self._data)[offset : offset + size]
            for name, info, section, start, length in _SYMBOL.iter_unpack(table):
                if section and info & 15 == _FUNCTION:
                    i = bisect.bisect_left(wanted, start)
                    while i < len(wanted) and wanted[i] < start + length:
                        found[wanted[i]] = self._text(self._headers[link][4] + name)
                        i += 1
        return found

    def debug_bytes(self) -> int:
        return sum(h[5] for name, h in self._sections.items() if name.startswith(".debug_"))

    def debug_file(self) -> "Elf | None":
        """The file with its line tables: itself, or one split off from it."""
        if ".debug_line" in self._sections:
            return self
        paths = []
        if note := self._sections.get(".note.gnu.build-id"):
            build_id = self._data[note[4] + 16 : note[4] + note[5]].hex()
            paths.append(f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug")
        if link := self._sections.get(".gnu_debuglink"):
            folder, name = os.path.dirname(self.path), self._text(link[4])
            paths += [
                f"{f}/{name}" for f in (folder, f"{folder}/.debug", f"/usr/lib/debug{folder}")
            ]
        return next((Elf(path) for path in paths if os.path.isfile(path)), None)

    def _text(self, offset: int) -> str:
        return self._data[offset : self._data.find(b"\0", offset)].decode(errors="replace")


def readable(symbol: str) -> str:
    """A function's name as its source has it, without parameters or a compiler's suffixes."""
    name = symbol.partition(".")[0] or symbol  # .constprop.0, .cold, ._omp_fn.1
    if name.startswith("_Z"):
        name = _without_parameters(_demangle(name))
    elif name.startswith("__") and "_MOD_" in name:  # gfortran's modules
        name = name[2:].replace("_MOD_", "::", 1)
    return name if len(name) <= MAX_NAME else name[: MAX_NAME - 3] + "..."


def _demangle(name: str) -> str:
    try:
        demangle = getattr(ctypes.CDLL("libstdc++.so.6"), "__cxa_demangle")
    except (OSError, AttributeError):
        return name
    demangle.restype = ctypes.c_char_p
    result = demangle(name.encode(), None, None, ctypes.byref(ctypes.c_int()))
    return result.decode(errors="replace") if result else name


def _without_parameters(name: str) -> str:
    depth = 0
    for i in range(name.rfind(")"), -1, -1):
        depth += {")": 1, "(": -1}.get(name[i], 0)
        if depth == 0:
            return name[:i]
    return name


def source_lines(path: str, addresses: list[int]) -> dict[int, tuple[str, str]]:
    """The function and "file:line" of each address, as far as addr2line knows them."""
    answers, its_end = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            _libc.prctl(_PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
            _lower_limit(resource.RLIMIT_AS, ADDR2LINE_BYTES)
            _lower_limit(resource.RLIMIT_CPU, ADDR2LINE_CPU_SEC)
            _lower_limit(resource.RLIMIT_CORE, 0)
            os.dup2(its_end, 1)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            os.environ.pop("DEBUGINFOD_URLS", None)  # or each rank might start a download
            os.execvp("addr2line", ["addr2line", "-aif", "-e", path, *map(hex, addresses)])
        finally:
            os._exit(127)
    os.close(its_end)
    with open(answers, errors="replace") as file:
        output = file.read()
    os.waitpid(pid, 0)
    found = {}
    for block in f"\n{output}".split("\n0x")[1:]:
        address, *lines = block.splitlines()
        # From the innermost inlined function outwards. MPI's C++ bindings are inlined headers.
        for function, place in zip(lines[::2], lines[1::2], strict=False):
            source, _, line = place.partition(" (discriminator")[0].rpartition(":")
            if line.isdigit() and int(line) and not function.startswith(("_ZN3MPI", "_ZNK3MPI")):
                found[int(address, 16)] = function, f"{os.path.basename(source)}:{line}"
                break
    return found


def _lower_limit(kind: int, most: int) -> None:
    limit = resource.getrlimit(kind)[0]
    most = most if limit == resource.RLIM_INFINITY else min(most, limit)
    resource.setrlimit(kind, (most, most))


@contextlib.contextmanager
def _turn_on_node() -> Iterator[None]:
    """A lock that leaves no file, and that a killed holder lets go of."""
    with contextlib.closing(_socket.socket(_socket.AF_UNIX)) as lock:
        while True:
            try:
                lock.bind(f"\0hpcprof-symbols-{os.getuid()}")
                break
            except OSError:
                time.sleep(0.1)
        yield


def _name_functions(elf: Elf, addresses: list[int]) -> dict[int, str]:
    module = os.path.basename(elf.path)
    return {at: f"{readable(name)} ({module})" for at, name in elf.functions(addresses).items()}


def _name_lines(elf: Elf, addresses: list[int]) -> dict[int, str]:
    if (debug := elf.debug_file()) is None:
        return {}
    with _turn_on_node() if debug.debug_bytes() > TAKE_TURNS_BYTES else contextlib.nullcontext():
        lines = source_lines(elf.path, addresses)
    return {at: f"{readable(function)} ({place})" for at, (function, place) in lines.items()}


def main() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
    modules: dict[tuple[str, int, int], dict[int, int]] = {}
    for index, (path, size, mtime, address) in enumerate(marshal.load(sys.stdin.buffer)):
        # The address before the return address lies in the call, and so on its line.
        modules.setdefault((path, size, mtime), {})[address - 1] = index
    steps: list[Callable[[Elf, list[int]], dict[int, str]]] = [_name_functions, _name_lines]
    for step in steps:
        for (path, size, mtime), indices in modules.items():
            with contextlib.suppress(OSError, ValueError, IndexError, KeyError, struct.error):
                file = os.stat(path)
                if (file.st_size, int(file.st_mtime)) == (size, mtime):  # or it has been rebuilt
                    names = step(Elf(path), list(indices))
                    lines = [f"{indices[at]}\t{name}\n" for at, name in names.items()]
                    sys.stderr.buffer.write("".join(lines).encode(errors="replace"))
                    sys.stderr.buffer.flush()


if __name__ == "__main__":
    main()
    os._exit(0)

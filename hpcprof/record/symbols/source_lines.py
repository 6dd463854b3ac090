"""Files and lines, from addr2line."""

import os
import time

from hpcprof.native._symbols import limit_self
from hpcprof.record.symbols import Line
from hpcprof.record.symbols.spelling import readable

MAX_BYTES, MAX_CPU_SEC = 1 << 30, 30  # its memory is the job's
MAX_WALL_SEC = 120
_SIGKILL = 9


class Addr2line:
    """One run of it. Call `read` whenever `fd` is ready."""

    def __init__(self, path: str, addresses: list[int]) -> None:
        self.deadline = time.monotonic() + MAX_WALL_SEC
        self._output = b""
        self.fd, its_end = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                limit_self(MAX_BYTES, MAX_CPU_SEC)
                os.dup2(its_end, 1)
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.environ.pop("DEBUGINFOD_URLS", None)  # or each node might start a download
                os.environ.pop("LD_PRELOAD", None)  # a sanitizer would not fit in that memory
                os.execvp("addr2line", ["addr2line", "-aif", "-e", path, *map(hex, addresses)])
            finally:
                os._exit(127)
        os.close(its_end)

    def read(self) -> bool:
        """False at the end of its output."""
        more = os.read(self.fd, 1 << 16)
        self._output += more
        return bool(more)

    def finish(self) -> dict[int, list[Line]]:
        """For each address its lines, from the innermost inlined function outwards."""
        os.close(self.fd)
        os.kill(self._pid, _SIGKILL)
        os.waitpid(self._pid, 0)
        found: dict[int, list[Line]] = {}
        whole_lines = self._output.decode(errors="replace").rpartition("\n")[0]
        for block in f"\n{whole_lines}".split("\n0x")[1:]:
            address, *lines = block.split("\n")
            for function, place in zip(lines[::2], lines[1::2], strict=False):
                file, _, line = place.partition(" (discriminator")[0].rpartition(":")
                # MPI's C++ bindings are inlined headers.
                is_binding = function.startswith(("_ZN3MPI", "_ZNK3MPI"))
                if line.isdigit() and int(line) and not is_binding:
                    entry = readable(function), os.path.normpath(file)[-512:], int(line)
                    found.setdefault(int(address, 16), []).append(entry)
        return found

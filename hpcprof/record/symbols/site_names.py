"""Names for call sites.

A site reads "module+0x1a2b" at first, then "function (module)", then "function (file:line)", as
far as its module's symbols allow.
"""

import os

from hpcprof.record.symbols.names import Address, Names
from hpcprof.record.symbols.spelling import OPENMP_REGION
from hpcprof.wire.mpi_ledger import Module

Site = tuple[Module, int]


class SiteNames:
    def __init__(self, job: str) -> None:
        self._names = Names(job)
        self._spelled: dict[Site, str] = {}  # since the last answer

    @property
    def cpu_sec(self) -> float:
        return self._names.cpu_sec

    def name(self, module: Module, offset: int) -> str:
        if (name := self._spelled.get((module, offset))) is None:
            name = self._spelled[module, offset] = self._spell(module, offset)
        return name

    def _spell(self, module: Module, offset: int) -> str:
        address, place = _address(module, offset), os.path.basename(module.path)
        function = self._names.functions.get(address)
        if lines := self._names.lines.get(address):
            function, file, line = lines[0]
            place = f"{os.path.basename(file)}:{line}"
        if not function:
            return f"{place}+{offset:#x}"
        return f"{function.partition(OPENMP_REGION)[0]} ({place})"

    def ask(self, module: Module, offset: int) -> None:
        self._names.ask(_address(module, offset))

    def update(self, patience_sec: float) -> list[Site]:
        """Give the sites that may have new names, waiting about that long at most."""
        answered = self._names.update(patience_sec)
        for address in answered:
            if self._names.debug_bytes[address[0]]:
                self._names.ask(address, lines=True)
        answered += self._names.update(patience_sec / 2)
        if answered:
            self._spelled.clear()
        return [(Module(*file), at + 1) for file, at in dict.fromkeys(answered)]

    def finish(self, patience_sec: float) -> list[Site]:
        renamed = self.update(patience_sec)
        self._names.close()
        return renamed


def _address(module: Module, offset: int) -> Address:
    """The address before the return address lies in the call, and so on its line."""
    return (module.path, module.size_bytes, module.mtime_sec), offset - 1

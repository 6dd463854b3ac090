"""A program or library on disk: its symbols, and where its debugging information is."""

import mmap
import os
import struct

from hpcprof.native._symbols import functions_at

_SECTION = struct.Struct("=I20xQQ24x")  # name, offset, size
_MAX_UNPACKED_BYTES = 64 << 20


class ElfFile:
    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:
            self._data = data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        if data[:5] != b"\x7fELF\x02":
            raise ValueError(f"{path} is not a 64-bit ELF file")
        start, count, names = struct.unpack_from("=Q12xHH", data, 40)
        headers = list(_SECTION.iter_unpack(data[start : start + count * _SECTION.size]))
        texts = data[headers[names][1] : headers[names][1] + headers[names][2]]
        self._sections = {texts[at : texts.find(b"\0", at)]: where for at, *where in headers}

    def section(self, name: bytes) -> bytes:
        offset, size = self._sections.get(name, (0, 0))
        return self._data[offset : offset + size]

    def symbols(self, addresses: list[int]) -> dict[int, str]:
        """The function that holds each address, from the best table that has it."""
        found = _look_up(self._data, False, addresses)
        if b".symtab" not in self._sections:
            if split_off := self._split_off():
                found = _look_up(split_off._data, False, addresses)
            elif packed := self.section(b".gnu_debugdata"):  # as in Fedora and Red Hat
                found = _look_up(_unpack(packed), False, addresses)
        return found | _look_up(self._data, True, [at for at in addresses if at not in found])

    def debug_bytes(self) -> int:
        """The size of its debugging information. 0 if it has no lines."""
        debug = self if b".debug_line" in self._sections else self._split_off()
        if debug is None or b".debug_line" not in debug._sections:
            return 0
        return sum(size for name, (_, size) in debug._sections.items() if name[:7] == b".debug_")

    def _split_off(self) -> "ElfFile | None":
        """The separate debug file of this very build."""
        paths, note = [], self.section(b".note.gnu.build-id")
        if build := note[16:].hex():
            paths.append(f"/usr/lib/debug/.build-id/{build[:2]}/{build[2:]}.debug")
        if name := os.fsdecode(self.section(b".gnu_debuglink").partition(b"\0")[0]):
            folder = os.path.dirname(self.path)
            paths += [
                f"{f}/{name}" for f in (folder, f"{folder}/.debug", f"/usr/lib/debug{folder}")
            ]
        files = (ElfFile(path) for path in paths if os.path.isfile(path))
        return next((file for file in files if file.section(b".note.gnu.build-id") == note), None)


def _look_up(data: mmap.mmap | bytes, is_dynamic: bool, addresses: list[int]) -> dict[int, str]:
    addresses = sorted(addresses)
    names = functions_at(data, is_dynamic, struct.pack(f"={len(addresses)}Q", *addresses))
    pairs = zip(addresses, names, strict=True)
    return {at: name.decode(errors="replace") for at, name in pairs if name}


def _unpack(packed: bytes) -> bytes:
    import lzma

    try:
        return lzma.LZMADecompressor().decompress(packed, _MAX_UNPACKED_BYTES)
    except lzma.LZMAError:
        return b""

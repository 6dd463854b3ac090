"""Scanning what a file holds: a pickle, arrays behind a header, or a zip archive of such files.

Every stream is open twice, as `lead` and `follow`; follower.py says why. Errors leave out the
file's name, which the caller adds.
"""

import contextlib
import math
import os
from collections.abc import Callable
from io import BufferedReader

from hpcprof.errors import HpcprofError
from hpcprof.toolbox.pickles import headers
from hpcprof.toolbox.pickles.archive import Archive, in_member
from hpcprof.toolbox.pickles.arguments import LONG_BYTES, TORCH_MAGIC, ScanError
from hpcprof.toolbox.pickles.follower import Follower
from hpcprof.toolbox.pickles.formats import TAKES, decompressed, identify
from hpcprof.toolbox.pickles.scanner import MAX_IMPORTS, Scanner
from hpcprof.toolbox.pickles.tally import Layout, Tally
from hpcprof.toolbox.pickles.values import Import, Span, Storage

MAX_ZIP_DEPTH = 3

_READABLE = ("pickle", "npy", "safetensors", "zip")
_EXPORT_CONFIGS = ("_weights_config.json", "_constants_config.json")
_PICKLE_NAMES = (".pkl", ".pickle")
# TorchScript's source code, line numbers and mobile bytecode, and torch.export's graph.
_TORCH_CODE = (".py", ".debug_pkl", "/bytecode.pkl", "/models/model.json")


class NotAPickle(HpcprofError):
    pass


class Contents:
    """What has been found so far in one file, the members of its archives included."""

    def __init__(self, tally: Tally | None, report: Callable[[], None]) -> None:
        self.imports: set[Import] = set()
        self.protocol = 0
        self.trailing_bytes = 0
        self.unknown_bytes = 0  # data that may hold arrays, in a form that is not understood
        self.unknown_members: list[tuple[int, str]] = []  # each one's size and name
        self.missing_buffers = self.missing_objects = 0
        self.has_torchscript = False
        self._tally, self._report = tally, report
        self._storages: dict[str, Storage] = {}  # that the last pickle keeps in other members
        self._zip_depth = 0

    def scan(self, lead: BufferedReader, follow: BufferedReader) -> str:
        """Scan a whole file, and return the name of its format."""
        kind = self._scan(lead, follow)
        self.missing_objects += len(self._storages)
        return kind

    def _scan(self, lead: BufferedReader, follow: BufferedReader) -> str:
        kind = identify(lead) or "pickle"
        if kind not in _READABLE:
            raise HpcprofError(f"{kind if ' ' in kind else 'compressed twice'}; {TAKES}")
        if kind == "zip":
            return self._scan_zip(lead, follow)
        follower = Follower(follow, self._tally, self._report)
        arrays: list[tuple[Span, Layout]] = []
        if kind == "safetensors":
            arrays = headers.read_safetensors(lead)
        elif kind == "pickle":
            kind, arrays = self._scan_pickle(lead, follower)
        elif array := headers.read_npy(lead):
            arrays = [array]
        else:
            self._scan_pickle(lead, follower)
        end = lead.tell()
        for span, layout in arrays:
            follower.array(span, layout)
            end = span.start + span.length
        self.trailing_bytes += follower.finish(end)
        return kind

    def _scan_pickle(
        self, lead: BufferedReader, follower: Follower
    ) -> tuple[str, list[tuple[Span, Layout]]]:
        """The format, and the arrays that follow the pickle."""
        scanner = Scanner(lead, follower.array, self._report)
        try:
            is_torch = scanner.scan() == TORCH_MAGIC
            storages = scanner.scan_torch_legacy() if is_torch else []
        except (ScanError, EOFError) as error:
            # The oldest protocols have no signature, and a few bytes of anything can pass for them.
            if not scanner.protocol and scanner.opcodes < 8:
                raise NotAPickle(f"not a pickle, nor another known format; {TAKES}") from None
            if isinstance(error, EOFError):
                raise
            raise HpcprofError(f"cannot be scanned past byte {lead.tell()}: {error}") from None
        self.imports |= scanner.imports
        if len(self.imports) > MAX_IMPORTS:
            raise HpcprofError(f"it imports more than {MAX_IMPORTS:,} names")
        self.protocol = max(self.protocol, scanner.protocol)
        self.unknown_bytes += scanner.unknown_bytes
        self.missing_buffers += scanner.missing_buffers
        self.missing_objects += scanner.missing_objects
        self._storages = {} if is_torch else scanner.storages
        arrays, end = [], lead.tell()
        for storage in storages:  # each follows its count of elements
            arrays.append((Span(end + 8, storage.size_bytes), storage.layout))
            end += 8 + storage.size_bytes
        return "torch legacy" if is_torch else "joblib" if scanner.is_joblib else "pickle", arrays

    def _scan_zip(self, lead: BufferedReader, follow: BufferedReader) -> str:
        if self._zip_depth == MAX_ZIP_DEPTH:
            raise HpcprofError(f"zip archives nested over {MAX_ZIP_DEPTH} deep; unpack it first")
        leading, following = Archive(lead), Archive(follow)
        sizes, torch_format = following.sizes, following.torch_format()
        layouts: dict[str, Layout] = {}
        kinds = set()
        self._zip_depth += 1
        # First the members that say what the bytes of the others mean.
        for name in sorted(sizes, key=lambda name: not name.endswith((".pkl", *_EXPORT_CONFIGS))):
            with in_member(name):
                data = following.open(name)
                follower = Follower(data, self._tally, self._report)
                if name in layouts:
                    follower.array(Span(0, sizes[name]), _fitted(layouts[name], sizes[name]))
                elif torch_format and name.endswith(_TORCH_CODE):
                    follower.in_band_to(sizes[name])
                elif torch_format and name.endswith(_EXPORT_CONFIGS):
                    layouts |= headers.read_export_config(leading.open(name), name, sizes[name])
                    follower.in_band_to(sizes[name])
                else:
                    kinds.add(self._scan_member(name, leading.open(name), data))
                    layouts |= self._take_storages(name, sizes)
        self._zip_depth -= 1
        if torch_format and any(name.endswith("/constants.pkl") for name in sizes):
            self.has_torchscript = True
        if not (torch_format or any(kinds) or self._zip_depth):
            largest = max(sizes, key=sizes.__getitem__, default="")
            raise HpcprofError(
                f"a zip archive in which no member is understood (the largest is {largest!r}); "
                + TAKES
            )
        return torch_format or ("npz" if kinds == {"npy"} else "zip")

    def _scan_member(self, name: str, lead: BufferedReader, follow: BufferedReader) -> str | None:
        """The member's format, or None if it is not understood."""
        lead, follow = decompressed(lead)[1], decompressed(follow)[1]
        kind = identify(lead)
        if kind in _READABLE or (kind is None and name.endswith(_PICKLE_NAMES)):
            with contextlib.suppress(NotAPickle):
                return self._scan(lead, follow)
        size_bytes = lead.seek(0, os.SEEK_END)
        Follower(follow, self._tally, self._report).in_band_to(size_bytes)
        if size_bytes >= LONG_BYTES:
            self.unknown_bytes += size_bytes
            self.unknown_members.append((size_bytes, name))
        return None

    def _take_storages(self, name: str, members: dict[str, int]) -> dict[str, Layout]:
        """By member, the storages of the pickle `name`."""
        layouts = {}
        for key, storage in self._storages.items():
            saved = f"{name.removesuffix('.pkl')}/{key}"
            packaged = f"{name.partition('/')[0]}/.data/{key}.storage"  # by torch.package
            if saved not in members and packaged not in members:
                raise HpcprofError(f"damaged, as the archive lacks {saved!r}; save it again")
            layouts[saved if saved in members else packaged] = storage.layout
        self._storages = {}
        return layouts


def _fitted(layout: Layout, size_bytes: int) -> Layout:
    """A storage that no tensor covers exactly is listed as one-dimensional."""
    is_exact = math.prod(layout.shape) * layout.itemsize == size_bytes
    return layout if is_exact else layout._replace(shape=(size_bytes // layout.itemsize,))

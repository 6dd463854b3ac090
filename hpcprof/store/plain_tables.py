"""`performance_data` and `task_info`: the regions and tasks spelled out, for plain HDF5 tools."""

import threading

import numpy as np

from hpcprof.store.merged import NOT_RECORDED_CODE, Merged
from hpcprof.store.table import Array, grown
from hpcprof.text import escape_name, fit_bytes

NAME_BYTES = 200
_NAME = np.dtype(f"S{NAME_BYTES}", metadata={"h5py_encoding": "utf-8"})
_MAX_DEPTH = 1024

PERFORMANCE_DATA = np.dtype(
    [
        ("operation", _NAME),
        ("time_sec", "<f8"),
        ("memory_mb", "<f8"),
        ("counts", "<i8"),
        ("task_no", "<i8"),
        ("rank", "<i8"),
        ("path", _NAME),
        ("wait_sec", "<f8"),
        ("min_sec", "<f8"),
        ("max_sec", "<f8"),
    ]
)
TASK_INFO = np.dtype(
    [
        ("taskname", _NAME),
        ("task_no", "<i8"),
        ("weight", "<f8"),
        ("duration", "<f8"),
        ("received", "<i8"),
        ("mem_gb", "<f8"),
        ("rank", "<i8"),
    ]
)
# By the table that it mirrors, slot for slot.
MIRRORS = {"regions": ("performance_data", PERFORMANCE_DATA), "tasks": ("task_info", TASK_INFO)}


class PlainTables:
    def __init__(self, merged: Merged) -> None:
        self._merged = merged
        self._has_wait_regions = False
        self._paths = [""]
        self._names_spelled, self._paths_spelled = _Spelled(merged.texts), _Spelled(self._paths)
        self._path_numbers: dict[tuple[int, int], int] = {}  # by the parent's path, and the name
        self._path_of: Array = np.zeros(0, np.int64)  # by slot; 0 while a part of it is missing

    def resolve(self) -> None:
        """Find the paths that can now be told, and mark their rows as changed."""
        regions = self._merged.tables["regions"]
        self._path_of = grown(self._path_of, len(regions))
        slots = np.flatnonzero(self._path_of[: len(regions)] == 0)
        if not len(slots):
            return
        self._has_wait_regions |= bool(regions.rows["is_wait"][slots].any())
        ranks, parent_rows = regions.rows["rank"][slots], regions.rows["parent"][slots]
        names = self._merged.translate(ranks, regions.rows["name"][slots])
        parents = regions.find(ranks, parent_rows)
        at_top = parent_rows < 0
        waiting = (names != NOT_RECORDED_CODE) & (at_top | (parents >= 0))
        for _ in range(_MAX_DEPTH):
            above = np.where(at_top, 0, self._path_of[parents])
            ready = waiting & (at_top | (above > 0))
            if not ready.any():
                break
            pairs, which = np.unique(above[ready] << 32 | names[ready], return_inverse=True)
            numbers = [self._path_number(pair >> 32, pair & 0xFFFFFFFF) for pair in pairs.tolist()]
            self._path_of[slots[ready]] = np.array(numbers)[which]
            regions.touch(slots[ready])
            waiting &= ~ready

    def spell_out(self, table: str, slots: Array) -> Array:
        """The rows of the table's mirror. Call `resolve` first."""
        rows = self._merged.tables[table].rows.take(slots)
        plain = np.zeros(len(rows), MIRRORS[table][1])
        if table == "tasks":
            plain["taskname"] = self._names(rows, "taskname")
            for column in ("task_no", "weight", "duration", "received", "mem_gb", "rank"):
                plain[column] = rows[column]
            return plain
        plain["operation"] = self._names(rows, "name")
        paths = self._path_of[slots]
        plain["path"] = self._paths_spelled.of(paths)
        plain["path"][paths == 0] = plain["operation"][paths == 0]
        for column in ("counts", "task_no", "rank"):
            plain[column] = rows[column]
        for column in ("time", "wait", "min", "max"):
            time_ns = rows[f"{column}_ns"]
            plain[f"{column}_sec"] = np.where(time_ns >= 0, time_ns / 1e9, np.nan)
        if not self._has_wait_regions:
            probed = self._merged.tables["mpi_status"].find(rows["rank"], np.zeros(len(rows), int))
            plain["wait_sec"][probed < 0] = np.nan
        measured = np.where(rows["memory_counts"] > 0, rows["memory_counts"], np.nan)
        plain["memory_mb"] = rows["memory_bytes"] / measured / 2**20
        return plain

    def _names(self, rows: Array, column: str) -> Array:
        return self._names_spelled.of(self._merged.translate(rows["rank"], rows[column]))

    def _path_number(self, above: int, name: int) -> int:
        number = self._path_numbers.setdefault((above, name), len(self._paths))
        if number == len(self._paths):
            path = (f"{self._paths[above]}/" if above else "") + escape_name(
                self._merged.texts[name]
            )
            self._paths.append(fit_bytes(path, NAME_BYTES).decode())
        return number


class _Spelled:
    """Texts as the bytes of a name. Each is cut to fit only once, and only if it is asked for."""

    def __init__(self, texts: list[str]) -> None:
        self._texts = texts
        self._lock = threading.Lock()  # the chunks of a closed profile are made side by side
        self._places: Array = np.zeros(0, np.intp)  # by code; 0 for one that is not spelled yet
        self._names: Array = np.zeros(1, _NAME)
        self._length = 1

    def of(self, codes: Array) -> Array:
        with self._lock:
            self._places = grown(self._places, len(self._texts))
            if not (places := self._places[codes]).all():
                for code in set(codes[places == 0].tolist()):
                    self._names = grown(self._names, self._length + 1)
                    self._names[self._length] = fit_bytes(self._texts[code], NAME_BYTES)
                    self._places[code], self._length = self._length, self._length + 1
                places = self._places[codes]
            names = self._names
        return names.take(places)

"""A Monitor's scratch store: arrays, DataFrames and pickles by key, in an HDF5 file."""

import atexit
import fcntl
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hpcprof.errors import HpcprofError
from hpcprof.measure.runtime import link

SUFFIX = ".scratch"
COMPRESS_FROM_BYTES = 64 << 10
SLICE_BYTES = 256 << 20  # blosc takes less than 2 GiB at a time
_UNFINISHED = "%unfinished"  # no key is escaped to this

_default: str | None = None


class MissingKeyError(HpcprofError, KeyError):
    __str__ = HpcprofError.__str__  # KeyError's would put the message in quotes


def default_filename() -> str:
    """In the run directory; after a session or in a fork, the same; else in a temporary one."""
    global _default
    if (directory := link.settings.directory) is not None:
        _default = os.path.join(os.path.abspath(directory), f"monitor_{link.settings.rank}")
    elif _default is None or not os.path.isdir(os.path.dirname(_default)):
        import tempfile

        directory = tempfile.mkdtemp(prefix="hpcprof-scratch-")
        atexit.register(_remove, directory, os.getpid())
        _default = os.path.join(directory, "monitor")
    return _default


def save(filename: str, key: str, obj: object) -> bool:
    name = _escape(key)
    with _opened(filename + SUFFIX, writing=True) as file:
        if name in file:
            return False
        if _UNFINISHED in file:  # an earlier save failed
            del file[_UNFINISHED]
        _store(file, _UNFINISHED, obj)
        file.move(_UNFINISHED, name)
    return True


def read(filename: str, key: str, part: Any) -> Any:
    with _item(filename, key) as item:
        return _load(item, part)


def read_columns(filename: str, key: str) -> list[Any]:
    with _item(filename, key) as item:
        if item.attrs["kind"] != "frame":
            raise HpcprofError(f"{filename}{SUFFIX}: {key!r} is not a DataFrame; use read()")
        return list(_load(item["columns"]))


def _remove(directory: str, owner: int) -> None:
    import shutil

    if os.getpid() == owner:
        shutil.rmtree(directory, ignore_errors=True)


def _escape(key: str) -> str:
    """HDF5 gives "/" and "." a meaning, and has no empty name."""
    from urllib.parse import quote

    if not isinstance(key, str):
        raise TypeError(f"a key must be a str, not {type(key).__name__}")
    return {"": "%", ".": "%2E"}.get(key) or quote(key, safe="", errors="surrogatepass")


@contextmanager
def _opened(path: str, *, writing: bool) -> Iterator[Any]:
    import h5py

    try:
        fd = os.open(path, os.O_RDWR | os.O_CREAT if writing else os.O_RDONLY, 0o666)
    except OSError as error:
        raise HpcprofError(f"{path}: {error.strerror}; set the Monitor's filename") from None
    try:
        # HDF5's own lock fails at once where this one waits. Some file systems have neither.
        with suppress(OSError):
            fcntl.flock(fd, fcntl.LOCK_EX if writing else fcntl.LOCK_SH)
        mode = "r" if not writing else "r+" if os.fstat(fd).st_size else "w"
        try:
            file = h5py.File(path, mode, locking=False)
        except OSError:
            raise HpcprofError(f"{path}: not a scratch store, or a broken one; remove it") from None
        with file:
            yield file
    finally:
        with suppress(OSError):  # closing alone would leave it to a child forked meanwhile
            fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


@contextmanager
def _item(filename: str, key: str) -> Iterator[Any]:
    path, name = filename + SUFFIX, _escape(key)
    if os.path.exists(path):
        with _opened(path, writing=False) as file:
            if name in file:
                yield file[name]
                return
    raise MissingKeyError(f"{path}: nothing is saved under {key!r}; save it first")


def _store(group: Any, name: str, obj: Any) -> None:
    import numpy as np

    pandas = sys.modules.get("pandas")
    if type(obj) is np.ndarray and obj.dtype.kind in "biufc":
        group.create_dataset(name, data=obj).attrs["kind"] = "array"
        return
    item = group.create_group(name)
    if type(obj) is np.ndarray and obj.itemsize and not obj.dtype.hasobject:
        # HDF5 has no dates or UCS-4, but as opaque items they can still be read in slices.
        item.attrs["kind"] = "opaque"
        _store(item, "dtype", obj.dtype)
        item["items"] = obj.view(f"V{obj.itemsize}")
    elif pandas is not None and type(obj) is pandas.DataFrame:
        item.attrs["kind"] = "frame"
        for part in ("columns", "index", "attrs"):
            _store(item, part, getattr(obj, part))
        for i, (_, column) in enumerate(obj.items()):
            plain = isinstance(column.dtype, np.dtype)
            _store(item, str(i), column.to_numpy() if plain else column.array)
    else:
        _store_pickle(item, memoryview(pickle.dumps(obj, protocol=5)))


def _store_pickle(item: Any, data: memoryview) -> None:
    import numpy as np

    if len(data) < COMPRESS_FROM_BYTES:
        item.attrs["kind"], slices = "pickle", iter([bytes(data)])
    else:
        import blosc

        starts = range(0, len(data), SLICE_BYTES)
        item.attrs["kind"] = "blosc"
        slices = (blosc.compress(data[at : at + SLICE_BYTES], 8, 5, cname="zstd") for at in starts)
    for i, piece in enumerate(slices):
        item[str(i)] = np.frombuffer(piece, np.uint8)


def _load(item: Any, part: Any = slice(None)) -> Any:
    kind = item.attrs["kind"]
    if kind == "array":
        return _load_array(item, part)
    if kind == "opaque":
        return _load_array(item["items"], part).view(_load(item["dtype"]))
    if kind == "frame":
        return _load_frame(item, part)
    slices = (item[str(i)][...].tobytes() for i in range(len(item)))
    if kind == "blosc":
        import blosc

        slices = (blosc.decompress(piece) for piece in slices)
    obj = pickle.loads(b"".join(slices))
    return obj if _is_whole(part) else obj[part]


def _is_whole(part: Any) -> bool:
    return part is None or (isinstance(part, slice) and part == slice(None))


def _load_array(dataset: Any, part: Any) -> Any:
    if _is_whole(part):
        return dataset[...]
    axes = part if isinstance(part, tuple) else (part,)
    if all(isinstance(axis, slice) and (axis.step or 1) > 0 for axis in axes):
        return dataset[part]
    return dataset[...][part]  # HDF5 knows no more of numpy's indexing than that


def _load_frame(item: Any, part: Any) -> Any:
    import pandas as pd

    if part is not None and not isinstance(part, slice):
        return _load_frame(item, None).iloc[part]
    names, index = _load(item["columns"]), _load(item["index"], part)
    columns = (_load(item[str(i)], part) for i in range(len(names)))
    series = {i: pd.Series(values, dtype=values.dtype) for i, values in enumerate(columns)}
    frame = pd.DataFrame(series, index=pd.RangeIndex(len(index)))
    frame.index, frame.columns, frame.attrs = index, names, _load(item["attrs"])
    return frame

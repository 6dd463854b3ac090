"""Loading h5py without starting MPI, and opening files that may be live, killed or damaged."""

import contextlib
import ctypes
import functools
import os
import re
from pathlib import Path
from typing import Any

# What h5py raises for a file that is not as it should be.
ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError)

_NO_MPI = "MPI4PY_RC_INITIALIZE"
_READ_ATTEMPTS = 27  # an eighth of a second in all
_MAX_DEFLATE_RATIO = 1032


@functools.cache
def load_h5py() -> Any:
    """An MPI build imports mpi4py.MPI, and starting MPI outside its launcher can abort."""
    before = os.environ.get(_NO_MPI)
    os.environ[_NO_MPI] = "false"
    try:
        import h5py
    finally:
        if before is None:
            del os.environ[_NO_MPI]
        else:
            os.environ[_NO_MPI] = before
    return h5py


def open_to_read(path: Path) -> Any:
    """An `h5py.File`. Raises OSError."""
    failures = []
    # Some mounts refuse locks. And a file that this process has open must be opened the same way.
    for swmr, locking in ((True, True), (True, False), (False, True), (False, False)):
        try:
            return _open(path, swmr, locking)
        except (FileNotFoundError, PermissionError):
            raise
        except OSError as error:
            failures.append(error)
    raise failures[0]


def _open(path: Path, swmr: bool, locking: bool) -> Any:
    h5py = load_h5py()
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    if not locking and hasattr(access, "set_file_locking"):
        access.set_file_locking(False, ignore_when_disabled=False)
    # A SWMR reader tries a bad checksum 100 times, doubling its sleep from 1 ns: for ever, in
    # effect. h5py does not wrap the call that limits this.
    with contextlib.suppress(AttributeError, OSError):
        limit = ctypes.PyDLL(h5py.h5p.__file__).H5Pset_metadata_read_attempts
        limit(ctypes.c_int64(access.id), ctypes.c_uint(_READ_ATTEMPTS))
    flags = h5py.h5f.ACC_RDONLY | (h5py.h5f.ACC_SWMR_READ if swmr else 0)
    return h5py.File(h5py.h5f.open(os.fsencode(path), flags, access))


def dataset(file: Any, name: str) -> Any:
    """A one-dimensional dataset that is safe to read whole. Raises one of ERRORS.

    It lies in this very file, needs no filter plugin, and is no longer than the file could hold.
    """
    h5py = load_h5py()
    found = file
    for part in name.split("/"):
        if not isinstance(found, h5py.Group) or part not in found:
            raise KeyError(f"it has no {name}")
        if not isinstance(found.get(part, getlink=True), h5py.HardLink):
            raise ValueError(f"{name} is a link")
        found = found[part]
    if not isinstance(found, h5py.Dataset) or found.ndim != 1:
        raise ValueError(f"{name} is not a table")
    creation = found.id.get_create_plist()
    filters = {creation.get_filter(i)[0] for i in range(creation.get_nfilters())}
    built_in = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}
    if found.is_virtual or creation.get_external_count() or filters - built_in:
        raise ValueError(f"{name} needs other files or a filter plugin")
    most = os.fstat(file.id.get_vfd_handle()).st_size * (_MAX_DEFLATE_RATIO if filters else 1)
    if max(len(found), *(found.chunks or (0,))) * found.dtype.itemsize > max(most, 1 << 24):
        raise ValueError(f"{name} claims more rows than the file can hold")
    return found


def is_shuffled_and_deflated(found: Any) -> bool:
    """Whether a dataset has just these filters, over rows that are as numpy lays them out."""
    h5z, creation = load_h5py().h5z, found.id.get_create_plist()
    filters = [creation.get_filter(i)[0] for i in range(creation.get_nfilters())]
    is_plain = found.id.get_type().get_size() == found.dtype.itemsize
    return is_plain and filters == [h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE]


def create_table(file: Any, name: str, dtype: Any, length: int | None, chunk_rows: int) -> Any:
    """A dataset's low-level handle: compressed if it has a `length`, and else one that can grow."""
    h5py = load_h5py()
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_obj_track_times(False)
    if chunk_rows:
        creation.set_chunk((chunk_rows,))
    if length:
        creation.set_shuffle()
        creation.set_deflate(1)
    most = h5py.h5s.UNLIMITED if length is None else length
    space = h5py.h5s.create_simple((length or 0,), (most,))
    return h5py.h5d.create(file.id, name.encode(), _file_type(dtype), space, creation)


@functools.cache
def _file_type(dtype: Any) -> Any:
    return load_h5py().h5t.py_create(dtype, logical=True)


def cause(error: BaseException) -> str:
    """A few words for one of ERRORS. HDF5's own take several lines, and quote the errno."""
    quoted = re.search(r"errno = (\d+)", str(error))
    number = int(quoted[1]) if quoted else getattr(error, "errno", None)
    if number:
        return os.strerror(number)
    if "signature not found" in str(error):
        return "it is not an HDF5 file"
    return " ".join(str(error).split())

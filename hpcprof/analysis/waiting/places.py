"""Words for where a rank was at a moment."""

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import number_groups
from hpcprof.analysis.records import Array, Records
from hpcprof.analysis.symbols import short_name
from hpcprof.analysis.waiting.samples import Samples, dither, samples, sites
from hpcprof.store.schema import IN_MPI_FINALIZE, IN_MPI_INIT, OUTSIDE

UNKNOWN_PLACE = "(unknown place)"
_CALLS = {IN_MPI_INIT: "MPI_Init", IN_MPI_FINALIZE: "MPI_Finalize"}


def describe(records: Records, rows: Array) -> tuple[Array, pd.DataFrame]:
    """A number for each of these moments, and by that number: place, and its parts region, code,
    file and call (the one that it was in), and doing."""
    s, calls = samples(records), sites(records)
    seen = _seen_like(records, s, rows)
    region, code = s.rows["region"][seen], s.rows["code"][seen]
    kind, file, doing = (s.rows[key][rows] for key in ("kind", "file", "doing"))
    # The next call names a gap only where nothing better does.
    site = np.where(s.in_call[rows] | ((code == 0) & (file == 0)), s.site[rows], -1)
    call, site = (np.append(codes, 0)[site] for codes in (calls.call, calls.site))
    numbers, first = number_groups(kind, region, code, file, doing, call, site)
    texts = (records.texts(codes[first]) for codes in (region, code, file, doing, call, site))
    described = [
        _words(*fields) for fields in zip(kind[first], s.in_call[rows][first], *texts, strict=True)
    ]
    columns = ["place", "region", "code", "file", "call", "doing"]
    return numbers, pd.DataFrame(described, columns=columns, dtype=object)


def _words(
    kind: int, in_call: bool, region: str, code: str, file: str, doing: str, call: str, site: str
) -> tuple[str, ...]:
    code = " from ".join(map(short_name, code.split(" from ")))
    at = short_name(site) or code
    if kind in _CALLS:
        place = call = _CALLS[kind]
    elif in_call:
        place = f"{call} at {at}" if at else call
    else:
        before = f"before {call} at {at}" if at else call and f"before {call}"
        place, call = code or before, ""
        if file:
            place = f"file {file}, at {place}" if place else f"file {file}"
    if region:
        place = f"{place}, in region {region}" if place else f"region {region}"
    return place or UNKNOWN_PLACE, region, code, file, call, doing


def _seen_like(records: Records, s: Samples, rows: Array) -> Array:
    """For each moment itself; or, if no sampler saw its gap, one like it that a sampler did see.

    That one is before the same call, and if possible among `rows`.
    """
    seen, code = rows.copy(), s.rows["code"]
    is_gap = (s.rows["kind"] == OUTSIDE) & (s.site >= 0) & (s.rows["file"] == 0)
    likeness = 2 * s.site + (s.rows["doing"] == records.code("off-cpu"))
    for pool in (rows, np.arange(len(s))):
        blank = np.flatnonzero(is_gap[seen] & (code[seen] == 0))
        if not len(blank):
            break
        pool = pool[is_gap[pool] & (code[pool] > 0)]
        pool = pool[np.argsort(likeness[pool], kind="stable")]
        first = np.searchsorted(likeness[pool], likeness[seen[blank]])
        counts = np.searchsorted(likeness[pool], likeness[seen[blank]], "right") - first
        chosen = first + (dither(seen[blank]) * counts).astype(int)
        seen[blank[counts > 0]] = pool[chosen[counts > 0]]
    return seen

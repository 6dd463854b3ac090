"""What each rank's summary says about its rates, whichever program wrote it."""

import math
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcprof.store import npz_reader
from hpcprof.store.npz_reader import NpzError
from hpcprof.store.schema import NAN
from hpcprof.store.summaries import FORMAT_VERSION

PHASES = ("train", "valid", "inference")
_PHASE_KEYS = {phase: (f"{phase}_rate", f"{phase}_samples", f"{phase}_time") for phase in PHASES}
_COMMON_KEYS = frozenset[str]().union(*_PHASE_KEYS.values())
_KEYS = _COMMON_KEYS.union(
    ("hpcprof_format", "elapsed_sec", "n_ranks", "ended"), (f"{phase}_epochs" for phase in PHASES)
)

READERS = 32
_SLOW_READ_SEC = 200e-6  # below this, handing a read to a thread costs more than it saves
_WINDOW = 4  # files whose reads are timed together

Arrays = Mapping[str, NDArray[Any]]


class PhaseFigures(NamedTuple):
    """One rank's phase, over the epochs that count. NaN is not observed."""

    mean_rate: float
    samples: float
    time_sec: float
    remark: str = ""  # why a figure is missing, or is not quite the one asked for


class RankSummary(NamedTuple):
    """The last three are known only for summaries that hpcprof wrote."""

    phases: dict[str, PhaseFigures]
    elapsed_sec: float
    n_ranks: int | None
    ended: bool | None


def read_summaries(paths: Sequence[str], skip_epochs: int) -> Iterator[RankSummary | NpzError]:
    """For each path in turn, its figures or what is wrong with it."""
    for path, data in zip(paths, _fetch_all(paths), strict=True):
        try:
            yield _summarise(npz_reader.read_members(path, data, _KEYS), skip_epochs)
        except NpzError as error:
            yield error


def _fetch_all(paths: Sequence[str]) -> Iterator[bytes | None]:
    """Read in this thread while reads are quick, and many at once when they turn out slow."""
    slow_windows = 0
    for start in range(0, len(paths), _WINDOW):
        began = time.perf_counter()
        window = [npz_reader.fetch(path) for path in paths[start : start + _WINDOW]]
        slow = time.perf_counter() - began > _WINDOW * _SLOW_READ_SEC
        yield from window
        # One slow window may only mean that this process lost its core for a moment.
        slow_windows = slow_windows + 1 if slow else 0
        if slow_windows == 3:
            yield from _fetch_overlapped(paths[start + _WINDOW :])
            return


def _fetch_overlapped(paths: Sequence[str]) -> Iterator[bytes | None]:
    pool = ThreadPoolExecutor(READERS, thread_name_prefix="hpcprof-read")
    ahead: deque[Future[list[bytes | None]]] = deque()  # bounded, so that memory is too
    try:
        for start in range(0, len(paths), _WINDOW):
            ahead.append(pool.submit(list, map(npz_reader.fetch, paths[start : start + _WINDOW])))
            if len(ahead) > 2 * READERS:
                yield from ahead.popleft().result()
        for future in ahead:
            yield from future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _summarise(members: Mapping[str, bytes], skip_epochs: int) -> RankSummary:
    # In another program's file, our own keys may mean anything.
    known = _KEYS if "hpcprof_format" in members else _COMMON_KEYS
    arrays = {key: npz_reader.parse_array(key, m) for key, m in members.items() if key in known}
    version = _scalar(arrays, "hpcprof_format")
    if version > FORMAT_VERSION:
        raise NpzError(f"has format {version:g}, which needs a newer hpcprof")
    phases = {
        phase: _phase_in_shares(arrays, phase, skip_epochs)
        if skip_epochs and f"{phase}_epochs" in arrays
        else _phase(arrays, keys, skip_epochs)
        for phase, keys in _PHASE_KEYS.items()
        if keys[0] in arrays or (keys[1] in arrays and keys[2] in arrays)
    }
    if math.isnan(version):
        if not phases:
            raise NpzError("holds no train_rate, valid_rate or inference_rate")
        return RankSummary(phases, NAN, None, None)
    n_ranks = _scalar(arrays, "n_ranks")
    return RankSummary(
        phases,
        _scalar(arrays, "elapsed_sec"),
        int(n_ranks) if 0 < n_ranks < math.inf else None,
        _scalar(arrays, "ended") > 0,
    )


def _scalar(arrays: Arrays, key: str) -> float:
    array = arrays.get(key)
    return float(array[0]) if array is not None and len(array) == 1 else NAN


def _phase_in_shares(arrays: Arrays, phase: str, skip_epochs: int) -> PhaseFigures:
    """hpcprof keeps a very long phase as equal shares of its epochs. Only whole ones can go."""
    keys = _PHASE_KEYS[phase]
    n_epochs, n_shares = _scalar(arrays, f"{phase}_epochs"), len(arrays.get(keys[0], ()))
    if not 0 < n_shares <= n_epochs < math.inf:
        raise NpzError(f"{phase}_epochs does not fit {keys[0]}")
    shares = math.ceil(skip_epochs * n_shares / n_epochs)
    if shares >= n_shares:
        return _phase(arrays, keys, skip_epochs)
    figures, skipped = _phase(arrays, keys, shares), round(shares * n_epochs / n_shares)
    if skipped == skip_epochs or figures.remark:
        return figures
    return figures._replace(
        remark=f"{n_epochs:.0f} epochs of {phase} are kept as {n_shares} shares, "
        f"so about {skipped} were skipped"
    )


def _phase(arrays: Arrays, keys: tuple[str, str, str], skip_epochs: int) -> PhaseFigures:
    rates, samples, times = (_epochs(arrays, key) for key in keys)
    mean_rate, remark = NAN, ""
    if rates is not None:
        kept = rates[skip_epochs:]
        total = _total(kept)
        if math.isnan(total):
            kept = kept[~np.isnan(kept)]
            total = _total(kept)
        if len(kept):
            mean_rate = total / len(kept)
        elif 0 < len(rates) <= skip_epochs:
            remark = f"--skip-epochs {skip_epochs} leaves no epoch of {keys[0]}"
        else:
            remark = f"{keys[0]} has no epoch with a value"

    if samples is None or times is None or len(samples) != len(times):
        # Any two of the three give the third.
        if rates is not None and times is not None and len(rates) == len(times):
            samples = rates * times
        elif rates is not None and samples is not None and len(rates) == len(samples):
            times = samples / np.where(rates > 0, rates, NAN)
        elif samples is None and times is None:
            return PhaseFigures(mean_rate, NAN, NAN, remark)
        else:
            lengths = ", ".join(f"{key} {len(arrays[key])}" for key in keys if key in arrays)
            return PhaseFigures(mean_rate, NAN, NAN, f"unequal lengths ({lengths})")

    samples, times = samples[skip_epochs:], times[skip_epochs:]
    n_samples, time_sec = _total(samples), _total(times)
    if math.isnan(n_samples + time_sec):
        both = ~np.isnan(samples + times)
        n_samples, time_sec = _total(samples[both]), _total(times[both])
    if time_sec == 0:
        return PhaseFigures(mean_rate, NAN, NAN, remark)
    return PhaseFigures(mean_rate, n_samples, time_sec, remark)


def _epochs(arrays: Arrays, key: str) -> NDArray[np.float64] | None:
    array = arrays.get(key)
    if array is None:
        return None
    values = array.astype(np.float64, copy=False)
    # For a handful of epochs, Python's own loops beat the cost of calling numpy.
    if len(values) > 64:
        wrong = bool((values < 0).any() or (values == math.inf).any())
    else:
        wrong = any(value < 0 or value == math.inf for value in values.tolist())
    if wrong:
        raise NpzError(f"{key} holds a negative or infinite value")
    return values


def _total(values: NDArray[np.float64]) -> float:
    return float(values.sum() if len(values) > 64 else sum(values.tolist()))

"""Each rank's elapsed time by category. Arrays have a row for each rank, reported or not."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array, Records, once
from hpcprof.analysis.tables.ranks import overview
from hpcprof.analysis.waiting.samples import FILE, sites
from hpcprof.analysis.waiting.split import split
from hpcprof.store.schema import IMPORT_FILES, LIBRARY_FILES, MPI_FILES
from hpcprof.text import IMPORTING, JOINING_GROUP

CATEGORIES = (
    *("startup", "compute", "wait", "transfer", "io"),
    *("data-loading", "gc", "idle", "queued", "not-observed"),
)
STARTUP, COMPUTE, WAIT, TRANSFER, IO, LOADING, GC, IDLE, QUEUED, UNSEEN = range(len(CATEGORIES))


@dataclass(frozen=True)
class Budget:
    sec: Array  # by rank and category
    unsplit_sec: Array  # the part of not-observed that is wait or transfer
    helped_sec: Array  # the part of idle in which other threads, children or a GPU worked
    yielded_sec: Array  # the most of queued that the rank's other threads can have caused
    interpreter_sec: Array  # these four are what start-up is made of, with their queueing
    import_sec: Array
    init_sec: Array
    joining_sec: Array
    finalize_sec: Array
    queued_in_calls_sec: Array  # the part of queued that was taken from wait and transfer

    @property
    def elapsed_sec(self) -> Array:
        return np.asarray(self.sec.sum(axis=1))


class _Measured:
    """Stored figures by rank. What was not observed is 0."""

    def __init__(self, records: Records) -> None:
        self.records, self._ranks = records, overview(records)

    def sum(self, ranks: Array, values: Array) -> Array:
        values = np.nan_to_num(np.asarray(values, float), posinf=0.0).clip(min=0)
        return np.bincount(ranks, values, self.records.n_ranks).astype(float)

    def status(self, column: str) -> Array:
        return self.sum(self._ranks["rank"].to_numpy(int), self._ranks[column].to_numpy(float))

    def stored(self, table: str, column: str) -> Array:
        rows = self.records.table(table)
        return self.sum(rows["rank"], rows[column])

    def named(self, table: str, column: str, **texts: str) -> Array:
        ((key, text),) = texts.items()
        rows = self.records.table(table)
        rows = rows[rows[key] == self.records.code(text)]
        return self.sum(rows["rank"], rows[column])


@once
def budget(records: Records) -> Budget:
    m = _Measured(records)
    elapsed, sampled = m.status("elapsed_sec"), m.stored("activity", "sampled_sec")
    is_python = sampled > elapsed / 2
    interpreter, init = m.stored("activity", "interpreter_sec"), m.status("mpi_init_sec")
    imports = m.stored("activity", "import_sec")
    if not len(records.table("activity")):  # these samples hold the MPI_Init of mpi4py's import
        imports = (m.named("stacks", "work_sec", function=IMPORTING) - init).clip(min=0)
    joining = m.named("torch_calls", "time_ns", call=JOINING_GROUP) / 1e9
    finalize, sites_ = m.status("mpi_finalize_sec"), sites(records)
    mpi_io = m.sum(sites_.rank, sites_.time_sec * (sites_.needs == FILE))
    calls = (m.status("wait_sec") - mpi_io - joining).clip(min=0)
    # MPI's time is that of the thread with the most, which need not drive the rank.
    own_calls = m.stored("activity", "call_sec")
    is_elsewhere = is_python & (m.status("mpi_wait_sec") - 2 * own_calls > elapsed / 10)
    calls = np.where(is_elsewhere, np.minimum(calls, own_calls), calls)
    loading = m.stored("loaders", "wait_sec")
    blocked = np.where(is_python, m.stored("activity", "blocked_sec"), m.status("io_sec"))
    blocked = np.where(is_python, blocked, np.minimum(blocked, elapsed - calls))
    file_sec = m.sum(records.table("files")["rank"], held_file_sec(records))

    sec, left = np.zeros((records.n_ranks, len(CATEGORIES))), elapsed.copy()
    for category, wanted in (  # where figures overlap, the earlier one counts
        (STARTUP, interpreter + imports + init + joining),
        (WAIT, calls + finalize),
        (LOADING, loading),
        (GC, m.stored("activity", "gc_sec")),
        (IDLE, m.stored("activity", "idle_sec")),
        (IO, np.maximum(np.maximum(file_sec, mpi_io), blocked)),
    ):
        sec[:, category] = np.minimum(wanted, left)
        left -= sec[:, category]
    sec[:, COMPUTE] = left

    # How much of each category was asleep, and so cannot have been in the queue for a core.
    asleep = np.zeros_like(sec)
    queued, cpu = _queued_sec(m), m.status("cpu_sec")
    on_core = 1 - _share(queued, queued + cpu)  # MPI's start and end sleep, unless cores are short
    asleep[:, IO], asleep[:, STARTUP] = blocked, joining + init * on_core / 2
    asleep[:, WAIT] = (calls - m.status("mpi_wait_sec")).clip(min=0)
    other_sec = m.stored("activity", "other_sleep_sec") - asleep.sum(axis=1)
    asleep[:, LOADING] = other_sec.clip(0, loading)
    asleep[:, WAIT] += (other_sec - loading).clip(min=0)
    asleep[:, IDLE] = sec[:, IDLE]
    asleep = np.minimum(asleep, sec)
    _move_sleep(m, sec, asleep, queued, (init / 2 + finalize) * on_core)
    in_calls = _move_queueing(sec, asleep, queued)[:, WAIT]
    unsplit = _split_calls(records, sec, calls, finalize)
    helped, yielded = _of_other_threads(m, sec, asleep)
    return Budget(
        sec, unsplit, helped, yielded, interpreter, imports, init, joining, finalize, in_calls
    )


@once
def held_file_sec(records: Records) -> Array:
    """By row of the files: the driving thread's time in it, unless another category has that."""
    table, m = records.table("files"), _Measured(records)
    at_start = [records.code(name) for name in (IMPORT_FILES, LIBRARY_FILES, MPI_FILES)]
    has_loader = m.stored("loaders", "batches") > 0
    is_held = ~np.isin(table["path"], at_start)
    is_held &= ~has_loader[table["rank"]] | (table["bytes_written"] > table["bytes_read"])
    sec = table["main_ns"].clip(min=0) / 1e9 * is_held
    # The main threads of a rank's workers run side by side.
    most, summed = m.stored("file_status", "main_ns") / 1e9, m.sum(table["rank"], sec)
    return np.asarray(sec * _share(most, summed)[table["rank"]])


def _share(part: Array, whole: Array) -> Array:
    return np.asarray((part / np.maximum(whole, 1e-12)).clip(0, 1))


def _queued_sec(m: _Measured) -> Array:
    """Without the driving thread's own figure, it queued as all of the rank's threads did."""
    elapsed, runnable = m.status("elapsed_sec"), m.status("runnable_sec")
    of_all = runnable * _share(elapsed, m.status("cpu_sec") + runnable)
    is_seen = m.stored("activity", "seen_sec") > elapsed / 2
    own = m.stored("activity", "queued_sec")
    return np.where(is_seen, own, np.maximum(own, of_all))


def _move_sleep(m: _Measured, sec: Array, asleep: Array, queued: Array, in_mpi_sec: Array) -> None:
    """Where no Python sampler told, find the part of `compute` that was off the CPU."""
    elapsed, cpu = m.status("elapsed_sec"), m.status("cpu_sec")
    known = asleep.sum(axis=1) + in_mpi_sec
    # An MPI library may sleep too. What the native samples found at work was no sleep.
    work = m.stored("native_libraries", "main_work_us") / 1e6
    room = (sec[:, COMPUTE] - work * (1 + queued / np.maximum(cpu, 1e-9))).clip(min=0)
    idle = (m.stored("activity", "asleep_sec") - known).clip(0, room)

    covered = m.stored("activity", "sampled_sec") + m.stored("activity", "interpreter_sec")
    uncovered = (elapsed - np.maximum(covered, m.stored("activity", "seen_sec"))).clip(min=0)
    unseen = (elapsed - cpu - queued - known - idle).clip(0, np.minimum(uncovered, room - idle))
    # A script's commands may have queued unseen, but hardly more than they were seen to.
    is_script = m.stored("threads", "cpu_sec") * len(m.records.table("activity")) > 0
    slept = (unseen - queued).clip(min=0) * is_script
    for category, moved in ((IDLE, idle + slept), (UNSEEN, unseen - slept)):
        sec[:, COMPUTE] -= moved
        sec[:, category] += moved
        asleep[:, category] += moved


def _move_queueing(sec: Array, asleep: Array, queued: Array) -> Array:
    """The kernel gives only the sum. It is taken from each category as far as that was awake."""
    awake = (sec - asleep).clip(min=0)
    taken = awake * _share(queued, awake.sum(axis=1))[:, None]
    sec -= taken
    sec[:, QUEUED] = taken.sum(axis=1)
    return np.asarray(taken)


def own_finalize_sec(finalize_sec: Array) -> Array:
    """MPI_Finalize is a barrier. The last rank to come shows what it takes without waiting."""
    return finalize_sec.clip(max=finalize_sec[finalize_sec > 0].min(initial=np.inf))


def _split_calls(records: Records, sec: Array, calls: Array, finalize: Array) -> Array:
    """`wait` holds all communication so far. Gives the part that cannot be divided."""
    found, total = split(records), sec[:, WAIT].copy()
    ending = total * _share(finalize, calls + finalize)
    own_end = _share(own_finalize_sec(finalize), finalize)
    in_calls = total - ending
    if records.n_ranks == 1:  # it can only wait in a region
        mpi_sec = _Measured(records).status("mpi_wait_sec")
        waited, unsplit = in_calls * (1 - _share(mpi_sec, calls)), np.zeros(1)
    elif found.why_not:
        waited, unsplit = np.zeros(len(sec)), in_calls
    else:
        joining = _Measured(records).named("collective_calls", "time_ns", call=JOINING_GROUP) / 1e9
        rows = sites(records).call == records.code(JOINING_GROUP)
        early = np.bincount(
            sites(records).rank, np.nan_to_num(found.site_wait_sec) * rows, records.n_ranks
        )
        waited = in_calls * _share(found.wait_sec - early, found.time_sec - joining)
        unsplit = np.zeros(len(sec))
    sec[:, WAIT] = waited + ending * (1 - own_end)
    sec[:, TRANSFER] = (total - sec[:, WAIT] - unsplit).clip(min=0)
    sec[:, UNSEEN] += unsplit
    return unsplit


def _of_other_threads(m: _Measured, sec: Array, asleep: Array) -> tuple[Array, Array]:
    """Budget's helped_sec and yielded_sec."""
    own_cpu = (sec - asleep).clip(min=0).sum(axis=1) - sec[:, QUEUED]
    others = m.status("cpu_sec") + m.status("runnable_sec") - own_cpu - sec[:, QUEUED]
    gpus = m.records.table("gpus")
    busy = np.zeros(len(sec))
    np.fmax.at(busy, gpus["rank"], gpus["busy_sec"])
    helped = np.minimum(sec[:, IDLE], np.maximum(others, busy))
    return helped, (m.status("cpu_sec") - own_cpu - helped).clip(0, sec[:, QUEUED])


def time_budget(records: Records) -> pd.DataFrame:
    ranks = overview(records)["rank"].to_numpy(int)
    return pd.DataFrame(
        {
            "rank": np.repeat(ranks, len(CATEGORIES)),
            "category": np.tile(np.array(CATEGORIES, object), len(ranks)),
            "time_sec": budget(records).sec[ranks].ravel(),
        }
    )


@once
def summary(records: Records) -> pd.DataFrame:
    ranks = overview(records)["rank"].to_numpy(int)
    sec = budget(records).sec[ranks]
    if not sec.any():
        columns = ["category", "time_sec", "share", "mean_sec", "min_sec", "max_sec", "max_rank"]
        return pd.DataFrame(columns=columns)
    return pd.DataFrame(
        {
            "category": np.array(CATEGORIES, object),
            "time_sec": sec.sum(axis=0),
            "share": sec.sum(axis=0) / sec.sum(),
            "mean_sec": sec.mean(axis=0),
            "min_sec": sec.min(axis=0),
            "max_sec": sec.max(axis=0),
            "max_rank": ranks[sec.argmax(axis=0)],
        }
    )

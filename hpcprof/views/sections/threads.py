"""How well the ranks used their threads, and each thread's times."""

from collections.abc import Iterator

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.symbols import short_name
from hpcprof.analysis.tables.thread_use import serial_functions
from hpcprof.text import format_ranges
from hpcprof.views.figures import NOT_OBSERVED, percent, rank, seconds
from hpcprof.views.model import FULL, Block, Column, Detail, Fact, Section, Table, note
from hpcprof.views.sections import section

_LOSSES = {
    "idle_sec": "spinning",
    "asleep_sec": "asleep",
    "queued_sec": "queued for a core",
    "mpi_sec": "in MPI",
    "system_sec": "in the kernel",
}
_SAMPLED = {"work_sec": "work", "mpi_sec": "in MPI", "idle_sec": "spinning"}
_LEAST_SHARE = 0.005
_NOTABLE_SERIAL = 0.05  # of the main thread's work
_MAIN_PART = 0.2  # of the serial work, for a function to be named


@section(175, ("thread_use",), by_rank=("threads", "native_threads", "native_ranks"))
def threads(run: RunAnalysis, detail: Detail) -> Section | None:
    is_hybrid = len(run.native_threads) > len(run.native_ranks) and len(run.thread_use)
    blocks: list[Block] = [*_use(run), _serial(run)] if is_hybrid else []
    if detail >= FULL and len(run.threads):
        blocks += [_table(run), note("Queued means ready to run, but with no core.")]
    return Section("Threads", blocks)


def _use(run: RunAnalysis) -> Iterator[Fact]:
    use = run.thread_use
    low, high = use["n_threads"].min(), use["n_threads"].max()
    n_threads = f"{low}" if low == high else f"{low} to {high}"
    whose = " a rank" if run.n_ranks > 1 else ""
    if len(use) < len(run.native_ranks):
        whose = f" on rank{'s' * (len(use) > 1)} {format_ranges(use['rank'], 4)}"
    shares = use[["work_sec", *_LOSSES]].sum() / use["thread_sec"].sum()
    words = f"{n_threads} threads{whose} worked for {percent(shares['work_sec'])} of their time"
    yield Fact("Use", words)
    losses = shares[list(_LOSSES)].sort_values(ascending=False, kind="stable")
    parts = [f"{percent(s)} {_LOSSES[str(key)]}" for key, s in losses.items() if s >= _LEAST_SHARE]
    if parts:
        yield Fact("The rest", ", ".join(parts))


def _serial(run: RunAnalysis) -> Fact:
    use = run.thread_use.dropna(subset="serial_sec")
    serial_sec, main_sec = use["serial_sec"].sum(), use["main_work_sec"].sum()
    if not main_sec:
        return Fact("Serial", f"{NOT_OBSERVED}: the threads are not OpenMP's or OpenBLAS's")
    share = serial_sec / main_sec
    words = f"{percent(share)} of the main thread's work ran on it alone"
    words += f" ({seconds(serial_sec / len(use))}{' a rank' if run.n_ranks > 1 else ''})"
    if share >= _NOTABLE_SERIAL:
        parts = serial_functions(run.records) / serial_sec
        for function, part in parts[parts >= _MAIN_PART][:1].items():
            words += f", {percent(min(part, 1))} of that in {short_name(str(function))}"
        words += f"; more threads can make the work at most {1 / share:.1f} times as fast"
    return Fact("Serial", words)


def _table(run: RunAnalysis) -> Table:
    frame = run.threads.merge(run.native_threads, "left", ["rank", "pid", "tid"])
    frame = frame.sort_values("cpu_sec", ascending=False, kind="stable")
    columns = [
        Column("thread", "name"),
        Column("rank", "rank", rank),
        Column("pid", "pid", str),
        Column("tid", "tid", str),
        Column("cpu", "cpu_sec", seconds),
        Column("queued", "queued_sec", seconds),
        *(Column(title, key, seconds) for key, title in _SAMPLED.items() if frame[key].any()),
    ]
    return Table("threads", frame, columns, "thread")

import asyncio
import contextlib
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof import Monitor
from hpcprof.native import _timer
from hpcprof.store import schema
from hpcprof.text import FOLDED
from hpcprof.wire import region_ledger
from hpcprof.wire.region_ledger import MAX_DEPTH, MAX_OPEN, MAX_PATHS, MAX_THREADS
from tests.support.recording import Stopwatch, recording


@pytest.fixture
def recorder(tmp_path):
    with recording(tmp_path) as recorder:
        yield recorder


def counts(recorder):
    return {path: region.counts for path, region in recorder.regions().items()}


def on_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def test_call_paths_with_their_figures(recorder):
    outer, inner, watch = Monitor("outer"), Monitor("inner", measuremem=True), Stopwatch()
    inner.task_no = 40_000
    with outer:
        for seconds in (0.001, 0.03):
            with inner:
                watch.sleep(seconds)
    with inner:
        pass
    outer.reset()
    regions = recorder.regions()
    assert counts(recorder) == {"outer": 1, "outer/inner": 2, "inner": 1}
    row = regions["outer/inner"]
    assert watch.brackets(row.time_ns / 1e9)
    assert 1e6 <= row.min_ns <= row.max_ns >= 30e6
    assert row.min_ns + row.max_ns == pytest.approx(row.time_ns, abs=2)
    assert (row.open_ns, row.wait_ns, row.task_no, row.memory_counts) == (-1, 0, 40_000, 2)
    assert regions["outer"].memory_peak_bytes == -1
    bins = [b for b in recorder.sheet.rows(schema.RegionBin) if b.region == 1]
    assert sum(b.counts for b in bins) == 2
    for time_ns in (row.min_ns, row.max_ns):
        assert any(b.low_ns * 0.99 <= time_ns <= b.high_ns * 1.01 for b in bins)


@given(st.integers(0, 2**50))
def test_a_time_lies_in_its_bin(time):
    number = region_ledger.bin_of(time)
    low, high = region_ledger.bin_start(number), region_ledger.bin_start(number + 1)
    assert low <= time < high <= max(low * 1.25, low + 1)


def test_an_open_entry_counts_up_to_each_tick(recorder):
    watch = Stopwatch()
    with Monitor("open"):
        for _ in range(2):
            watch.sleep(0.01)
            row = recorder.regions()["open"]
            assert watch.brackets(row.time_ns / 1e9)
            assert (row.counts, row.open_ns, row.min_ns) == (1, row.time_ns, -1)
    assert recorder.regions()["open"].open_ns == -1


def test_a_later_session_starts_from_zero(tmp_path):
    outer, inner = Monitor("outer"), Monitor("inner")
    with outer:
        for _ in range(2):
            with inner, Monitor("earlier"):
                time.sleep(0.02)
            watch = Stopwatch()
            with recording(tmp_path) as recorder:
                with inner:
                    pass
                assert counts(recorder) == {"outer": 1, "outer/inner": 1}
                assert watch.brackets(recorder.regions()["outer"].time_ns / 1e9)
    assert (inner.counts, outer.duration >= 0.04) == (4, True)


def test_recursion_stays_in_one_row(recorder):
    watch = Stopwatch()

    @Monitor("descend")
    def descend(n):
        return descend(n - 1) if n else watch.sleep(0.02)

    descend(200)
    assert counts(recorder) == {"descend": 201}
    assert watch.brackets(recorder.regions()["descend"].time_ns / 1e9)


def test_each_thread_has_its_own_paths(recorder):
    work = Monitor("work")(lambda: None)
    with Monitor("main"):
        for _ in range(MAX_THREADS + 100):
            on_a_thread(work)
        work()
    assert counts(recorder) == {"main": 1, "work": MAX_THREADS + 100, "main/work": 1}

    # Had rows not been reused, there would be none left to show this thread's waiting.
    on_a_thread(Monitor("late", wait=True)(lambda: time.sleep(0.01)))
    assert recorder.tick().region_wait_sec >= 0.0099


def test_generators_that_take_turns_do_not_nest(recorder):
    def steps(name):
        for _ in range(3):
            with Monitor(name):
                yield

    with Monitor("main"):
        for _ in zip(steps("a"), steps("b"), strict=True):
            with Monitor("use"):
                pass
    assert counts(recorder) == {"main": 1, "main/a": 3, "main/b": 3, "main/use": 3}


def test_context_managers_enclose_their_callers_block(recorder):
    @contextlib.contextmanager
    def wrapped(name):
        with Monitor(name):
            yield

    @contextlib.asynccontextmanager
    async def twice_wrapped(name):
        with wrapped(name):
            yield

    async def task():
        async with twice_wrapped("task"):
            await asyncio.sleep(0)
            with Monitor("step"):
                await asyncio.sleep(0)

    async def many():
        await asyncio.gather(*(task() for _ in range(MAX_OPEN + 10)))

    with wrapped("main"):
        asyncio.run(many())
    n = MAX_OPEN + 10
    assert counts(recorder) == {"main": 1, "main/task": n, "main/task/step": n}


def test_iter_and_decorated_generators_count_items_and_calls(recorder):
    @Monitor("generator")
    def generator():
        with Monitor("inside"):
            pass
        yield from range(3)

    assert list(Monitor("iter").iter(generator())) == [0, 1, 2]
    assert counts(recorder) == {"iter": 3, "iter/generator": 1, "iter/generator/inside": 1}


def test_waiting_counts_for_ancestors_and_never_twice(recorder):
    assert recorder.tick().region_wait_sec != recorder.tick().region_wait_sec  # not observed
    before, watch = _timer.thread_wait_sec(), Stopwatch()
    with Monitor("step"):
        time.sleep(0.02)
        with Monitor("sync", wait=True), Monitor("nested", wait=True):
            watch.sleep(0.02)
            open_regions = recorder.regions()
            assert recorder.tick().region_wait_sec >= 0.0199
            assert _timer.thread_wait_sec() - before >= 0.0199
    for regions in (open_regions, recorder.regions()):
        step, sync = regions["step"], regions["step/sync"]
        assert (step.is_wait, sync.is_wait) == (0, 1)
        assert step.wait_ns == sync.wait_ns == sync.time_ns >= 0.0199e9
        assert step.time_ns - step.wait_ns >= 0.0199e9
    assert recorder.tick().region_wait_sec == pytest.approx(sync.time_ns / 1e9, rel=1e-3)
    assert _timer.thread_wait_sec() - before == pytest.approx(sync.time_ns / 1e9, rel=1e-3)


def test_mpi_time_counts_as_waiting_of_open_regions(recorder):
    me = threading.get_native_id()
    with Monitor("step"), Monitor("sync", wait=True):
        time.sleep(0.02)
        with Monitor("solve"):
            time.sleep(0.02)
            regions = recorder.regions(open_mpi_ns={me: 5_000_000, me + 1: 9_000_000})
    assert regions["step/sync/solve"].wait_ns == pytest.approx(5e6, rel=1e-3)
    assert regions["step"].wait_ns == pytest.approx(regions["step/sync"].time_ns, abs=2)


def test_depth_past_the_limit_is_folded(recorder):
    watch = Stopwatch()
    with contextlib.ExitStack() as stack:
        for level in range(MAX_DEPTH + 10):
            stack.enter_context(Monitor(str(level)))
        watch.sleep(0.01)
    regions = recorder.regions()
    assert (len(regions), regions[FOLDED].counts) == (MAX_DEPTH + 1, 10)
    assert "64 deep" in recorder.facts()["limits"][0]
    assert watch.brackets(regions[FOLDED].time_ns / 1e9)


def test_paths_past_the_limit_are_folded(recorder):
    for number in range(MAX_PATHS + 100):
        with Monitor("é" * 200 + str(number)):
            pass
    found = counts(recorder)
    assert (len(found), sum(found.values())) == (MAX_PATHS - 1, MAX_PATHS + 100)
    assert found[FOLDED] == 102
    assert max(len(path.encode()) for path in found) <= 200


def test_bins_are_resent_as_they_grow_and_exact_at_the_end(recorder):
    mon = Monitor("busy")

    def binned(entries, last=False):
        for _ in range(entries):
            with mon:
                pass
        recorder.tick(last)
        return sum(row.counts for row in recorder.sheet.rows(schema.RegionBin))

    assert [binned(1000), binned(200), binned(100), binned(1, True)] == [1000, 1000, 1300, 1301]


def test_an_idle_tick_sends_nothing(recorder):
    with Monitor("once"):
        pass
    recorder.tick()
    recorder.sheet.cut()
    recorder.tick()
    assert len(recorder.sheet.cut()) == len(recorder.sheet.cut())

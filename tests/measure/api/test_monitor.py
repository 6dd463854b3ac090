import asyncio
import contextlib
import datetime
import gc
import inspect
import logging
import os
import pickle
import pwd
import threading
import time
import weakref

import psutil
import pytest

import hpcprof
from hpcprof import Monitor
from tests.support.recording import Stopwatch

MIB = 2**20


class Counting(Monitor):
    def __init__(self, operation):
        super().__init__(operation)
        self.seen = []

    def on_exit(self):
        self.seen.append((self.counts, self.exc))


def test_a_new_monitor():
    mon = Monitor()
    assert (mon.operation, mon.duration, mon.counts, mon.dt, mon.mem) == ("", 0, 0, 0, 0)
    assert (mon.exc, mon.task_no, mon.weight, mon.calc_id, mon.children) == (None, -1, 1, None, [])
    assert len(mon.get_data()) == 0


def test_entries_add_up():
    mon, watch = Monitor("solve"), Stopwatch()
    with mon as entered:
        watch.sleep(0.02)
    first, last = mon.duration, Stopwatch()
    before = datetime.datetime.now()
    with mon:
        last.sleep(0.01)
    assert entered is mon
    assert watch.brackets(first)
    assert last.brackets(mon.dt)
    assert (mon.counts, mon.duration) == (2, pytest.approx(first + mon.dt, rel=1e-3))
    slack = datetime.timedelta(milliseconds=5)
    assert before - slack <= mon.start_time <= datetime.datetime.now()
    assert mon.start_time == mon.start_time
    assert repr(mon).startswith("<Monitor solve: duration=")
    assert "counts=2" in repr(mon)


def test_an_exception_passes_and_is_kept_until_the_next_exit():
    mon = Monitor()
    with pytest.raises(KeyError) as caught, mon:
        raise KeyError("x")
    assert (mon.exc, mon.counts) == (caught.value, 1)
    with mon:
        pass
    assert mon.exc is None


def test_reentry_counts_twice_and_times_once():
    mon, watch = Monitor(), Stopwatch()
    with mon:
        watch.sleep(0.01)
        with Monitor("between"), mon:
            watch.sleep(0.05)
    assert mon.counts == 2
    assert watch.brackets(mon.duration)


def test_reentry_through_a_contextmanager():
    mon, watch = Monitor(), Stopwatch()

    @contextlib.contextmanager
    def wrapped():
        with mon:
            yield

    with wrapped(), wrapped():
        watch.sleep(0.05)
    assert watch.brackets(mon.duration)


class Overlap:
    """Two users of one Monitor, each timed by itself as well."""

    def __init__(self):
        self.mon, self.least, self.most = Monitor("shared"), [], []

    def steps(self):
        outside = time.perf_counter()
        with self.mon:
            inside = time.perf_counter()
            yield
            self.least.append(time.perf_counter() - inside)
        self.most.append(time.perf_counter() - outside)

    def check(self):
        assert (self.mon.counts, self.mon.exc) == (2, None)
        assert sum(self.least) * 0.999 <= self.mon.duration <= sum(self.most) * 1.001


def test_threads_add_up():
    overlap = Overlap()

    def work(seconds):
        for _ in overlap.steps():
            time.sleep(seconds)

    threads = [threading.Thread(target=work, args=(s,)) for s in (0.06, 0.02)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    overlap.check()


@pytest.mark.parametrize("first_out", [0, 1])
def test_interleaved_generators_add_up(first_out):
    overlap = Overlap()
    generators = [overlap.steps(), overlap.steps()]
    for generator in [*generators, generators[first_out], generators[1 - first_out]]:
        next(generator, None)
        time.sleep(0.01)
    overlap.check()


def test_asyncio_tasks_add_up():
    mon, spans = Monitor(), []

    async def work(seconds):
        with mon:
            start = time.perf_counter()
            await asyncio.sleep(seconds)
            spans.append(time.perf_counter() - start)

    async def both():
        await asyncio.gather(work(0.06), work(0.02))

    watch = Stopwatch()
    asyncio.run(both())
    assert mon.counts == 2
    assert sum(spans) * 0.999 <= mon.duration <= 2 * watch.passed


def test_leaving_on_another_thread_and_leaving_too_often():
    mon = Monitor("x")
    thread = threading.Thread(target=mon.__enter__)
    thread.start()
    thread.join()
    mon.__exit__(None, None, None)
    assert mon.counts == 1
    with pytest.raises(RuntimeError, match="without having been entered"):
        mon.__exit__(None, None, None)


def test_the_wall_clock_has_no_effect(monkeypatch):
    mon, watch = Monitor(), Stopwatch()
    with mon:
        monkeypatch.setattr(time, "time", lambda: 1000.0)
        watch.sleep(0.01)
    assert watch.brackets(mon.duration)


def test_exit_stack_and_subclasses_also_once_methods_are_kept():
    class Loud(Counting):
        def __enter__(self):
            self.seen.append("in")
            return super().__enter__()

    plain, loud = Monitor(), Loud("loud")
    for _ in range(10):
        with contextlib.ExitStack() as stack:
            assert stack.enter_context(plain) is plain
            assert stack.enter_context(loud) is loud
        with plain, loud:
            pass
    assert plain.counts == loud.counts == 20
    assert loud.seen[-2:] == ["in", (20, None)]
    with pytest.raises(TypeError):
        Monitor.__enter__(object())


def test_monitors_are_freed():
    once, often = Monitor(), Monitor()
    for mon in [once, *[often] * 10]:
        with mon:
            pass
    references = weakref.ref(once), weakref.ref(often)
    del once, often, mon
    assert references[0]() is None
    gc.collect()
    assert references[1]() is None


def test_children():
    mon = Counting("parent")
    mon.calc_id = 7
    for _ in range(10_000):
        with mon("step"):
            pass
    child = mon("step", task_no=3)
    assert mon.children == [child]
    assert (type(child), child.counts, child.task_no, child.calc_id) == (Counting, 10_000, 3, 7)
    assert mon.counts == 0
    mon.children.clear()
    assert mon("step") is not child


def test_making_many_children_looks_at_each_only_a_few_times():
    looks = []

    class Watched(Monitor):
        operation = property(
            lambda self: looks.append(1) or self._operation, Monitor.operation.fset
        )

    parent = Watched("parent")
    made = [parent(f"child {i}") for i in range(2000)]
    assert parent.children == made
    assert len(looks) < 5 * len(made)


def test_many_children_are_found_after_the_caller_has_changed_their_list():
    parent = Monitor()
    made = [parent(f"child {i}") for i in range(100)]
    made[5].operation = "renamed"
    assert parent("renamed") is made[5]
    parent.children.insert(3, adopted := Monitor("adopted"))
    assert parent("adopted") is adopted
    parent.children.reverse()
    assert [parent("child 0"), parent("child 99")] == [made[0], made[99]]
    del parent.children[10:]
    assert parent("child 0") is not made[0]
    assert len(parent.children) == 11


def test_new_is_detached_and_fresh():
    mon = Monitor("parent", measuremem=True, version="2")
    with mon, mon("child"):
        pass
    other = mon.new("other", weight=5)
    assert (other.operation, other.counts, other.duration, other.children) == ("other", 0, 0, [])
    assert (other.measuremem, other.version, other.weight, mon.weight) == (True, "2", 5, 1)
    assert len(mon.children) == 1


def test_iter_times_only_the_steps():
    mon, watch, stops = Monitor(), Stopwatch(), []

    def slow():
        for item in "abc":
            watch.sleep(0.005)
            yield item

    consumer = Stopwatch()
    items = [(item, consumer.sleep(0.01))[0] for item in mon.iter(slow(), lambda: stops.append(1))]
    assert (items, mon.counts, mon.exc, stops) == (["a", "b", "c"], 3, None, [1])
    assert watch.slept * 0.999 <= mon.duration <= watch.passed - consumer.slept

    with pytest.raises(ZeroDivisionError):
        list(mon.iter(1 / n for n in (1, 0)))
    assert (mon.counts, type(mon.exc)) == (5, ZeroDivisionError)


def test_decorating_a_recursive_function():
    mon, watch = Monitor(), Stopwatch()

    @mon
    def countdown(n):
        """Its own words."""
        watch.sleep(0.01)
        return n and countdown(n - 1) + 1

    assert (countdown(3), mon.counts, countdown.__doc__) == (3, 4, "Its own words.")
    assert watch.brackets(mon.duration)


def test_a_decorated_generator_is_timed_while_it_runs():
    mon, watch, consumer = Monitor(), Stopwatch(), Stopwatch()

    @mon
    def echo():
        watch.sleep(0.01)
        try:
            yield (yield 1)
        except KeyError:
            watch.sleep(0.01)
            return "done"

    assert inspect.isgeneratorfunction(echo)
    generator = echo()
    assert (next(generator), consumer.sleep(0.03), generator.send(2)) == (1, None, 2)
    with pytest.raises(StopIteration, match="done"):
        generator.throw(KeyError())
    assert (mon.counts, mon.dt) == (1, pytest.approx(mon.duration, rel=1e-3))
    assert watch.slept * 0.999 <= mon.duration <= watch.passed - consumer.slept

    generator = echo()
    next(generator)
    generator.close()
    assert (mon.counts, mon.exc) == (2, None)


def test_decorating_async_functions():
    awaited, iterated = Monitor(), Monitor()

    @iterated
    async def numbers():
        for n in range(3):
            await asyncio.sleep(0.005)
            yield n

    @awaited
    async def main():
        return [n async for n in numbers()]

    assert inspect.iscoroutinefunction(main)
    assert inspect.isasyncgenfunction(numbers)
    assert asyncio.run(main()) == [0, 1, 2]
    assert awaited.counts == iterated.counts == 1
    assert 0.014 <= iterated.duration <= awaited.duration


def test_async_generators_that_are_abandoned_close_quietly(caplog):
    mon, kept = Monitor(), []

    @mon
    async def endless():
        while True:
            yield

    async def main():
        for _ in range(20):  # the loop closes them in no fixed order
            kept.append(endless())
            await anext(kept[-1])

    asyncio.run(main())
    assert (mon.counts, mon.exc, caplog.records) == (20, None, [])


@pytest.mark.parametrize("protocol", [0, 5])
def test_pickling(protocol):
    mon = Counting("réduction")
    mon.task_no = 40_000
    with mon, mon("child", measuremem=True):
        pass
    other = pickle.loads(pickle.dumps(mon, protocol))
    assert other.get_data().tolist() == mon.get_data().tolist()
    assert (other.start_time, other("child").measuremem) == (mon.start_time, True)
    with other:
        pass
    assert (other.seen[-1], mon.counts) == ((2, None), 1)


def test_reset_and_log_data(caplog):
    mon = Monitor("parent")
    with mon, mon("child"):
        pass
    mon("idle")
    with caplog.at_level(logging.INFO, "hpcprof"):
        mon.log_data()
    assert [record.message.split(":")[0] for record in caplog.records] == ["parent", "child"]
    mon.reset()
    assert (mon.duration, mon("child").counts, len(mon.get_data())) == (0, 0, 0)


def test_a_uid_with_no_passwd_entry(monkeypatch):
    for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    uid = max(entry.pw_uid for entry in pwd.getpwall()) + 1
    monkeypatch.setattr(os, "getuid", lambda: uid)
    assert Monitor().username == str(uid)


def test_a_child_does_not_inherit_its_parents_growth():
    parent = Monitor(measuremem=True)
    with parent:
        held = b"x" * (100 * MIB)
    with parent("idle"):
        pass
    assert parent.mem == pytest.approx(len(held), abs=8 * MIB)
    assert parent("idle").mem == pytest.approx(0, abs=MIB)
    with parent:
        pass
    assert parent.get_data()["memory_mb"][0] == pytest.approx(50, abs=4)  # the mean per entry


def test_rss_agrees_with_psutil():
    me, parent = (psutil.Process(pid).memory_info().rss for pid in (os.getpid(), os.getppid()))
    assert Monitor().measure_mem() == pytest.approx(me, abs=4 * MIB)
    pids = [os.getpid(), os.getppid(), os.getppid(), 2**22 + 1]  # the last cannot exist
    assert hpcprof.memory_gb(pids) * 2**30 == pytest.approx(me + parent, abs=8 * MIB)


def test_region_is_the_shared_monitor_of_its_name():
    shared = hpcprof.region("test_monitor's own")
    assert isinstance(shared, Monitor)
    assert not hpcprof.region(name="test_monitor's own", wait=False).wait
    assert hpcprof.region("test_monitor's own", wait=True) is shared
    assert hpcprof.region("test_monitor's own").wait
    with pytest.raises(TypeError, match='write @region\\("name"\\)'):
        hpcprof.region(print)
    with pytest.raises(TypeError, match="wiat"):
        hpcprof.region("test_monitor's own", wiat=True)


class Held:
    pass


class PickyError(Exception):
    def __init__(self, *, size):
        super().__init__(f"no room for {size}")
        self.size = size


@pytest.mark.parametrize("make", [hpcprof.region, hpcprof.phase, hpcprof.region("of a child")])
def test_a_shared_region_does_not_hold_the_variables_of_a_block_that_raised(make):
    references = []

    def step():
        tensor = Held()
        references.append(weakref.ref(tensor))
        with make("runs out"):
            raise PickyError(size=3)

    with contextlib.suppress(PickyError):
        step()
    assert references[0]() is None
    exc = (make if isinstance(make, Monitor) else hpcprof.region)("runs out").exc
    assert (type(exc), str(exc), exc.size) == (PickyError, "no room for 3", 3)


def test_iter_lets_go_of_an_item_before_making_the_next():
    alive = weakref.WeakSet()

    def make():
        assert not alive
        alive.add(item := Held())
        return item

    items = Monitor().iter(iter(make, None))
    for _ in range(3):
        next(items)

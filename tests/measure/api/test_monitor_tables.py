import pickle

import h5py
import numpy as np
import pytest

import hpcprof
from hpcprof import HpcprofError, Monitor
from tests.support.jobs import PYTHON, program, run_job


@pytest.fixture
def h5(tmp_path):
    with h5py.File(tmp_path / "own.h5", "w", libver="latest") as file:
        yield file


def ran(mon, times=1):
    for _ in range(times):
        with mon:
            pass
    return mon


def column(table, name):
    return table[name].tolist()


def test_reading_changes_nothing(h5):
    mon = ran(Monitor("parent"), 2)
    ran(mon("idle")("grandchild"))
    first = mon.get_data()
    assert first.dtype == hpcprof.perf_dt
    assert first.dtype.names == ("operation", "time_sec", "memory_mb", "counts", "task_no")
    assert column(first, "operation") == [b"parent", b"grandchild"]
    assert mon.get_data().tolist() == first.tolist()
    mon.flush(h5)
    assert h5["performance_data"][:].tolist() == first.tolist() == mon.get_data().tolist()


def test_flush_appends_only_what_is_new(h5):
    mon = Monitor("a")
    for times in (2, 0, 3):
        ran(mon, times).flush(h5)
    assert h5["performance_data"]["time_sec"].sum() == pytest.approx(mon.duration)
    mon.reset()
    ran(mon, 5).flush(h5)
    assert column(h5["performance_data"], "counts") == [2, 3, 5]


def test_names_and_task_numbers_are_kept(h5):
    mon = Monitor()
    mon.task_no = 40_000
    names = ["réduction", "x" * 50 + "a", "x" * 50 + "b", "é" * 200 + "a", "é" * 200 + "b"]
    for name in names:
        ran(mon(name))
    mon.flush(h5)
    stored = [name.decode() for name in h5["performance_data"]["operation"]]
    assert stored[:3] == names[:3]
    assert len(set(stored)) == 5
    assert set(column(h5["performance_data"], "task_no")) == {40_000}


def test_another_programs_narrow_table(h5):
    narrow = [("operation", "S50"), ("time_sec", "f4"), ("memory_mb", "f4"), ("counts", "i4")]
    h5.create_dataset("performance_data", (0,), [*narrow, ("task_no", "i2")], maxshape=(None,))
    mon = Monitor()
    ran(mon("x" * 50 + "a")), ran(mon("x" * 50 + "b"))
    mon.flush(h5)
    assert len(set(h5["performance_data"]["operation"])) == 2
    with pytest.raises(HpcprofError, match="task_no does not fit in int16"):
        ran(mon.new("late", task_no=40_000)).flush(h5)
    assert len(h5["performance_data"]) == 2


def test_each_exit_flushes_unless_in_an_inner_loop(h5):
    mon = ran(Monitor("outer", h5=h5), 2)
    inner = ran(mon("inner", inner_loop=True), 3)
    assert column(h5["performance_data"], "counts") == [1, 1]
    inner.flush(h5)
    assert column(h5["performance_data"], "counts") == [1, 1, 3]
    assert ran(pickle.loads(pickle.dumps(mon))).h5 is None
    h5.close()
    assert ran(mon).counts == 3


def test_files_that_cannot_take_rows(tmp_path):
    with pytest.raises(HpcprofError, match="not an h5py file"):
        Monitor(h5="own.h5")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["performance_data"] = [1]
        with pytest.raises(HpcprofError, match="not a table that can grow"):
            Monitor().flush(file)
    with pytest.raises(HpcprofError, match="closed"):
        Monitor().flush(file)
    with h5py.File(tmp_path / "x.h5") as file, pytest.raises(HpcprofError, match="reading only"):
        Monitor().flush(file)


def test_a_live_reader_in_another_process_sees_the_rows(h5):
    mon = Monitor("live")
    mon.flush(h5)
    h5.swmr_mode = True
    ran(mon, 3).flush(h5)
    mon.save_task_info(h5, b"12345", "task")
    read = (
        "import h5py, sys; f = h5py.File(sys.argv[1], swmr=True);"
        "print(f['performance_data']['counts'], f['task_info']['received'])"
    )
    assert run_job([PYTHON, "-c", read, h5.filename], check=True).stdout == "[3] [5]\n"


def test_task_rows(h5):
    mon = ran(Monitor().new("task", task_no=40_000, weight=2.5))
    results = [np.zeros(100), {"a": "b" * 1000}, lambda: None]
    for result in results:
        mon.save_task_info(h5, result, "réduction", mem_gb=1.5)
    table = h5["task_info"][:]
    assert table.dtype == hpcprof.task_info_dt
    assert table[0].tolist() == ("réduction".encode(), 40_000, 2.5, mon.duration, 800, 1.5)
    assert column(table, "received")[1:] == [len(pickle.dumps(results[1], 5)), -1]


@pytest.mark.slow
def test_gather_and_flush_over_real_ranks(tmp_path):
    path = tmp_path / "gathered.h5"
    job = run_job(
        [PYTHON, program("monitor_gather.py"), path], launcher="mpiexec", ranks=3, check=True
    )
    assert job.stdout == "[1, 2] [1, 2]\n"  # rank 0 never entered
    with h5py.File(path) as file:
        assert file["performance_data"]["rank", "counts"].tolist() == [(1, 1), (2, 2)]

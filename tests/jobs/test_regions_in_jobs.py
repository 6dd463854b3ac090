import json
import shlex

import numpy as np
import pytest

import hpcprof
from tests.support.jobs import PYTHON, program, run_job


def test_a_peak_shows_what_was_freed_again():
    found = json.loads(run_job([PYTHON, program("region_peaks.py")], check=True).stdout)
    for name, size in {"first": 200, "higher": 300, "lower": 200, "idle": 0}.items():
        assert found[name]["mem"] == pytest.approx(0, abs=2), name
        assert found[name]["peak"] == pytest.approx(size, abs=4), name
    assert found["idle"]["mark"] >= 300  # the recorder reads it


def test_timing_loads_nothing_heavy():
    code = (
        "import hpcprof, sys\n"
        "with hpcprof.phase('train'), hpcprof.Monitor('x', measuremem=True)('child'): pass\n"
        "from hpcprof.record.collectors import phases, regions, tasks\n"
        "print({'numpy', 'h5py', 'inspect', 'zipfile', 'logging'} & set(sys.modules))"
    )
    assert run_job([PYTHON, "-c", code], check=True).stdout == "set()\n"


def test_names_past_the_limit_share_one_monitor():
    code = "import hpcprof; print(len({id(hpcprof.region(str(n))) for n in range(10_000)}))"
    assert run_job([PYTHON, "-c", code], check=True).stdout == "4097\n"


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """Three Pythons below one shell: two at once, then one that is killed."""
    directory = tmp_path_factory.mktemp("family") / "run"
    python = shlex.join([PYTHON, str(program("region_family.py"))])
    script = f"{python} & {python} && wait $! || exit 1; {python} die; sleep 0.3"
    run_job(["hpcprof", "run", "-o", directory, "--interval", 0.1, "sh", "-c", script], check=True)
    return directory


def test_processes_of_a_rank_add_up_and_forked_children_do_not(family):
    run = hpcprof.load(family)
    counts = dict(zip(run.operations["path"], run.operations["counts"], strict=True))
    assert counts.pop("busy") == counts.pop("busy/measured")
    assert counts == {"train": 15, "train/work": 15, "last": 1}
    assert run.scalars["value"].tolist() == [1] * 15
    with np.load(family / "summaries_0.npz") as summaries:
        assert summaries["train_samples"].tolist() == [10] * 15


def test_a_killed_processs_region_counts_until_its_death(family):
    last = hpcprof.load(family).operations.set_index("path").loc["last"]
    assert last["time_sec"] == last["open_sec"] >= 0.05


@pytest.fixture(scope="module")
def waits(tmp_path_factory):
    directory = tmp_path_factory.mktemp("waits") / "run"
    command = ["hpcprof", "run", "-o", directory, program("region_waits.py")]
    run_job(command, launcher="mpiexec", ranks=2)
    return hpcprof.load(directory).operations.query("rank == 0").set_index("path")


def test_regions_know_their_time_in_mpi(waits):
    step, plain, marked = (waits.loc[path] for path in ("step", "step/plain", "step/marked"))
    assert 0.299 <= plain["wait_sec"] <= plain["time_sec"]
    assert marked["wait_sec"] == pytest.approx(marked["time_sec"])
    assert step["wait_sec"] == pytest.approx(plain["wait_sec"] + marked["wait_sec"], rel=1e-3)
    assert step["work_sec"] >= 0.099


def test_so_does_one_that_was_never_left(waits):
    assert waits.loc["open", "wait_sec"] >= 0.299
    assert waits.loc["open", "work_sec"] >= 0.099

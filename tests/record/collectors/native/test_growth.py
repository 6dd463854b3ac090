"""Where a real program's memory grows, beside scratch memory that is 40 times as much."""

from collections import Counter

import pytest

from hpcprof.analysis.findings.memory.growth_source import growth_source
from hpcprof.record.collectors.native.growth import usual_region
from tests.support.jobs import program
from tests.support.matrix import slow
from tests.support.sampled import sampled_job
from tests.support.victims import load_if_there

WORDS = {
    "objects": ["in region remember, in objects", "holds Python objects"],
    "arrays": ["in region remember, in arrays (leaks.py:", "holds arrays of numpy"],
    "datatypes": ["in datatypes (leaks.py", "datatypes that MPI_Type_", "MPI_Type_free"],
    "worker": ["of its 2 processes, python", "a child", "in arrays (leaks.py:"],
}
ARRAYS = pytest.param("arrays", marks=[pytest.mark.slow, pytest.mark.sanitized])


@pytest.mark.parametrize("kind", ["objects", ARRAYS, slow("datatypes"), slow("worker")])
def test_the_place_and_the_kind_of_memory(tmp_path, kind):
    def is_told():
        run = load_if_there(tmp_path / "run")
        said = " ".join(growth_source(run, 0, 1e6))
        return all(words in said for words in WORDS[kind])

    command = [program("leaks.py"), kind, tmp_path / "done"]
    with sampled_job(tmp_path / "run", command) as job:
        job.wait_until(is_told, poll_sec=0.5)
        (tmp_path / "done").touch()
        job.wait()


def test_a_stray_sample_does_not_take_a_lines_region_away():
    assert usual_region(Counter({"scratch": 1, "remember": 40})) == "remember"
    assert usual_region(Counter({"scratch": 20, "remember": 40})) == usual_region(Counter()) == ""

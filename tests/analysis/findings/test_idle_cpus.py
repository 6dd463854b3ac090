import pytest

from hpcprof.store import schema as s
from tests.support.planted import faults
from tests.support.shaped import GIB, SLURM

FOUR_EACH = {"slurm": SLURM | {"cpus_per_task": 4}, "environment": {"OMP_NUM_THREADS": "1"}}


def test_cores_that_slurm_reserved(simulate):
    (found,) = faults(simulate({}, {}, job=FOUR_EACH))
    assert (found.kind, found.ranks, found.cost_sec) == ("idle-cpus", (0, 1), pytest.approx(75))
    assert found.core_hours == pytest.approx(75 * 8 / 3600)
    assert found.message == (
        "both ranks used at most 1.0 of the 4 cores reserved for each, with OMP_NUM_THREADS=1"
    )
    assert found.advice.startswith("Reserve 1 core for a rank")


def test_cores_that_a_binding_reserved(simulate):
    def bound(sheet):
        sheet.fact("cpus", {"allowed": ["0-7", "8-15"][sheet.rank], "host": 64})

    (found,) = faults(simulate({"cpu": 8}, {"cpu": 2}, more=bound))
    assert (found.kind, found.ranks, found.cost_sec) == ("idle-cpus", (1,), pytest.approx(37.5))


def test_cores_that_are_used_late_or_come_with_a_gpu_are_not_idle(simulate):
    def busy_device(sheet):
        sheet.put(0, s.Gpu("GPU-a", "A100", 100.0, 90.0, GIB, GIB, 8 * GIB, s.NAN))

    assert not faults(simulate({"cpu": lambda t: 4 if t > 0.7 else 1}, job=FOUR_EACH))
    assert not faults(simulate({}, job=FOUR_EACH, more=busy_device))


def test_time_in_the_queue_is_not_use(simulate):
    (found,) = faults(simulate({"cpu": 0.8, "queued": 2.5}, job=FOUR_EACH))
    assert "used at most 0.8 of the 4 cores" in found.message
    crowded_out = {"cpu": 1, "queued": 3, "status": {"busy_threads": 4}}
    assert not faults(simulate(crowded_out, job=FOUR_EACH))


def test_the_second_thread_of_a_core_is_not_an_idle_core(simulate):
    cpus = {"cpus": {"allowed": "0-3", "host": 64, "per_core": 2}}
    assert not faults(
        simulate({"cpu": 2, "status": {"busy_threads": 2}}, job=FOUR_EACH, facts=cpus)
    )


def test_a_socket_that_one_rank_happens_to_have_alone_is_not_reserved(simulate):
    """Open MPI binds three ranks to two sockets in turn, unasked."""

    def by_socket(sheet):
        sheet.fact("cpus", {"allowed": ["0-31", "32-63"][sheet.rank % 2], "host": 64})

    run = simulate({}, {}, {}, more=by_socket)
    assert not faults(run)
    assert run.core_hours == pytest.approx(300 / 3600)

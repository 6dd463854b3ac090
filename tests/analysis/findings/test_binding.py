import pytest

from hpcprof.store import schema as s
from tests.support.planted import kinds
from tests.support.shaped import SLURM

FOUR_THREADS = {"cpu": 1, "queued": 3, "status": {"busy_threads": 4}}


def bound(simulate, launcher, environment, host=64, slurm=None):
    def own_cpu(sheet):
        sheet.fact("cpus", {"allowed": str(sheet.rank), "host": host, "per_core": 1})

    job = {"launcher": launcher, "environment": environment, "slurm": slurm}
    return simulate(FOUR_THREADS, FOUR_THREADS, job=job, more=own_cpu)


@pytest.mark.parametrize(
    ("launcher", "flag"),
    [("mpirun", "--map-by slot:PE=4"), ("hydra", "-bind-to core:4"), ("srun", "--cpus-per-task=4")],
)
def test_the_advice_is_the_launchers_own_flag(simulate, launcher, flag):
    (found,) = bound(simulate, launcher, {"OMP_NUM_THREADS": "4"}).findings
    assert (found.kind, found.ranks, found.cost_sec) == ("binding", (0, 1), pytest.approx(75))
    assert flag in found.advice
    assert "NUM_THREADS" not in found.advice


def test_only_the_jobs_own_cpus_are_free(simulate):
    (found,) = bound(simulate, "mpirun", {"SLURM_CPUS_ON_NODE": "4"}, slurm=SLURM).findings
    assert "PE=2" in found.advice
    assert found.cost_sec == pytest.approx(50)
    for run in (
        bound(simulate, "mpirun", {"SLURM_CPUS_ON_NODE": "2"}, slurm=SLURM),
        bound(simulate, "mpirun", {}, host=2),
    ):
        assert list(kinds(run)) == ["oversubscribed"]


def test_a_binding_that_the_user_chose_is_kept(simulate):
    assert list(kinds(bound(simulate, "none", {"OMP_NUM_THREADS": "4"}))) == ["oversubscribed"]


@pytest.mark.parametrize(("cpu_sec", "saved_sec"), [((50, 50), 50), ((75, 25), 25)])
def test_the_saving_is_what_the_other_threads_worked(simulate, cpu_sec, saved_sec):
    """Both queue as long. The first pair take turns and sleep; the second is half serial."""

    def put(sheet):
        sheet.fact("cpus", {"allowed": "0", "host": 64, "per_core": 1})
        for tid, sec in enumerate(cpu_sec, 1):
            sheet.put(tid, s.Thread(1, tid, "solver", float(sec), 25.0))

    rank = {"cpu": 1, "queued": 0.5, "status": {"busy_threads": 2}}
    (found,) = simulate(rank, job={"launcher": "mpirun", "slurm": None}, more=put).findings
    assert (found.kind, found.cost_sec) == ("binding", pytest.approx(saved_sec))

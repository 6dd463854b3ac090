"""Ranks that differ. Each job ends as it would without hpcprof, and the run says what it has."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

import hpcprof
from tests.support.jobs import PYTHON, program, run_job
from tests.support.marks import line
from tests.support.matrix import LAUNCHERS, slow
from tests.support.victims import counted, warnings_in

SCRIPT = line(program("odd_rank.py"))
RUN = "hpcprof run --quiet -o run"
WRAPPED, BARE = f"{RUN} {SCRIPT}", f"{line(PYTHON)} {SCRIPT}"


def launch(directory, odd_line, odd, launcher="mpiexec", ranks=2, others=WRAPPED, **settings):
    """Rank `odd` runs `odd_line`. Nothing on the launch line shows that."""
    script = f'if [ "${{PMI_RANK:-$PMIX_RANK}}" = {odd} ]; then {odd_line}; else {others}; fi'
    return run_job(["sh", "-c", script], launcher=launcher, ranks=ranks, cwd=directory, **settings)


def assert_unharmed(job, ranks=2, n_warnings=(0,)):
    assert (job.returncode, job.stdout) == (0, f"{ranks * (ranks + 1) // 2}\n"), job
    assert job.stderr.splitlines() == warnings_in(job.stderr), job
    assert len(warnings_in(job.stderr)) in n_warnings, job


def assert_has(directory, present, ranks, gather):
    run = hpcprof.load(directory)
    assert (run.state, run.n_ranks, run.gather) == ("complete", ranks, gather)
    assert set(run.missing_ranks) == set(range(ranks)) - present
    assert {rank for rank in range(ranks) if counted(run, rank, "mark") == 1} == present
    assert not run.mpi["call"].eq("MPI_Iprobe").any()
    # mpi4py duplicates the world once, for its allreduce of objects.
    assert (run.mpi.query("call == 'MPI_Comm_dup'")["counts"] == 1).all()


def matrix(quick=None):
    """In CI, with 2 and 4 ranks under every launcher. The odd rank is the first or the last."""
    cases = [
        (launcher, ranks, (ranks - 1) * ((i + ranks // 2) % 2))
        for (i, launcher), ranks in itertools.product(enumerate(LAUNCHERS), (2, 4))
    ]
    chosen = [case if case[:2] == quick else slow(*case) for case in cases]
    return pytest.mark.parametrize(("launcher", "ranks", "odd"), chosen)


@matrix(quick=("mpiexec", 2))
def test_only_some_ranks_are_wrapped(tmp_path, launcher, ranks, odd):
    assert_unharmed(launch(tmp_path, BARE, odd, launcher, ranks), ranks)
    assert_has(tmp_path / "run", set(range(ranks)) - {odd}, ranks, "journal")


@matrix()
def test_one_rank_has_other_options(tmp_path, launcher, ranks, odd):
    option = "--cprofile" if ranks == 2 else "--gather journal"
    assert_unharmed(launch(tmp_path, f"{RUN} {option} {SCRIPT}", odd, launcher, ranks), ranks)
    assert_has(tmp_path / "run", set(range(ranks)), ranks, "journal")


@matrix()
def test_one_rank_has_another_directory(tmp_path, launcher, ranks, odd):
    assert_unharmed(launch(tmp_path, f"{RUN}2 {SCRIPT}", odd, launcher, ranks), ranks)
    assert_has(tmp_path / "run", set(range(ranks)) - {odd}, ranks, "journal")
    assert_has(tmp_path / "run2", {odd}, ranks, "journal")


@pytest.mark.slow
def test_a_rank_that_starts_ten_seconds_late_is_gathered(tmp_path, slurm):
    def check(launcher, ranks):
        (directory := tmp_path / f"{launcher}-{ranks}").mkdir()
        job = launch(directory, f"sleep 10; {WRAPPED}", ranks - 2, launcher, ranks)
        assert_unharmed(job, ranks)
        assert_has(directory / "run", set(range(ranks)), ranks, "mpi")

    with ThreadPoolExecutor(3) as pool:  # they mostly sleep
        list(pool.map(check, LAUNCHERS * 2, (2, 4, 2, 4, 2, 4)))


@pytest.mark.parametrize("oddity", ["funneled", slow("exec"), slow("init")])
def test_one_rank_starts_mpi_in_another_way(tmp_path, oddity):
    assert_unharmed(launch(tmp_path, f"{WRAPPED} {oddity}", 1))
    run = hpcprof.load(tmp_path / "run")
    assert (run.state, run.missing_ranks, counted(run, 1, "mark")) == ("complete", (), 1)
    assert run.gather == "journal"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("odd", "oddity"),
    [(1, "stall:coming"), (1, "stall:listening"), (0, "stall:decided")],
)
def test_the_file_system_stalls_for_one_rank(tmp_path, odd, oddity):
    assert_unharmed(launch(tmp_path, f"{WRAPPED} {oddity}", odd))
    assert_has(tmp_path / "run", {0, 1}, 2, "journal")


@pytest.mark.slow
def test_one_rank_cannot_write_to_the_directory(tmp_path):
    (tmp_path / "file").touch()
    job = launch(tmp_path, f"hpcprof run --quiet -o file/run {SCRIPT}", 0)
    assert_unharmed(job, n_warnings=[1])
    assert_has(tmp_path / "run", {1}, 2, "journal")


@pytest.mark.slow
def test_a_rank_that_dies_before_it_listens_ends_the_job(tmp_path):
    job = launch(tmp_path, f"exec {WRAPPED} die:listening", 1)
    assert job.returncode != 0, job
    run = hpcprof.load(tmp_path / "run")
    assert (run.state, run.end_reason) == ("killed", "signal")
    assert "MPI_Comm_dup" not in set(run.mpi["call"])


@pytest.mark.slow
def test_a_session_on_the_world_when_only_some_ranks_are_wrapped(tmp_path):
    bare = f"HPCPROF_OUTPUT=own {BARE} session"
    assert_unharmed(launch(tmp_path, bare, 1, others=f"{WRAPPED} session"))
    assert_has(tmp_path / "run", {0}, 2, "journal")
    assert_has(tmp_path / "own", {1}, 2, "journal")

"""`hpcprof doctor`, alone and under launchers that do and do not match the MPI."""

import json

import pytest

from tests.support.compilers import compile_program
from tests.support.jobs import run_job
from tests.support.matrix import slow


def doctor(*words, **settings):
    job = run_job(["hpcprof", "doctor", "--json", *words], **settings)
    checks = {check["subject"]: check for check in json.loads(job.stdout.partition("\n")[0])}
    assert all(check["remedy"] for check in checks.values() if check["result"] != "ok"), job
    has_problem = any(check["result"] == "problem" for check in checks.values())
    assert (job.returncode != 0) == has_problem, job
    return checks


def test_ranks_that_match_their_launcher_leave_nothing_behind(tmp_path):
    env = {"HPCPROF_COLLECT_NATIVE": "0"}
    checks = doctor("-o", tmp_path / "not/yet", launcher="mpiexec", ranks=2, env=env)
    results = {subject: check["result"] for subject, check in checks.items()}
    assert results.items() >= {
        *((subject, "ok") for subject in ("directory", "MPI calls", "launcher", "file calls")),
        *{"shared directory": "not checked", "native stacks": "not observed"}.items(),
    }
    assert "mpi4py uses MPICH" in checks["MPI calls"]["found"]
    assert checks["launcher"]["found"].endswith("agree on 2 ranks")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("launcher", "mpi", "options", "remedy"),
    [
        slow("mpirun", "mpich", [], "MPICH's own mpiexec"),  # MPI_Init aborts
        slow("mpiexec", "openmpi", [], "Open MPI's own mpirun"),  # worlds of one
        slow("srun", "mpich", ["--mpi=none"], "add --mpi=pmi2 to srun"),
    ],
)
def test_the_wrong_launcher_is_named_with_the_right_one(tmp_path, launcher, mpi, options, remedy):
    built = compile_program("trace/messages.c", tmp_path, mpi)
    check = doctor(built, launcher=launcher, ranks=2, options=options)["launcher"]
    assert check["result"] == "problem"
    assert remedy in check["remedy"]


@pytest.mark.slow
def test_a_directory_that_cannot_be_written_and_a_static_program(tmp_path):
    (tmp_path / "static.c").write_text("int main(void) { return 0; }")
    built = compile_program(tmp_path / "static.c", tmp_path, None, flags=["-static"])
    checks = doctor("-o", "/proc/sys/runs", built)
    assert checks["directory"]["result"] == "problem"
    assert checks["MPI calls"]["found"] == "the program is linked statically"
    assert checks["file calls"]["result"] == "not observed"


def test_one_who_named_a_program_without_mpi_is_not_told_to_name_it(tmp_path):
    check = doctor("-o", tmp_path, "true")["MPI calls"]
    assert (check["result"], check["found"]) == ("not checked", "true loads no MPI library")
    assert "module" in check["remedy"]

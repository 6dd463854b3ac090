"""Every way of starting ranks gives one run, with each rank in its place."""

from datetime import datetime

import pytest

import hpcprof
from tests.support.jobs import MPI_OF, PYTHON, launch_line, program, run_job, start_job
from tests.support.marks import assert_whole, line, marks
from tests.support.matrix import each_launcher, slow
from tests.support.planted import finding
from tests.support.sbatch import submit
from tests.support.victims import counted, load_if_there, warnings_in


@pytest.mark.parametrize(
    ("launcher", "mpi", "name"),
    [
        slow("mpiexec", "mpich", "hydra"),
        ("mpirun", "openmpi", "mpirun"),
        slow("srun", "mpich", "srun"),
        slow("srun", "openmpi", "srun"),
    ],
)
def test_outside_a_batch_job(launcher, mpi, name, tmp_path):
    command = marks(tmp_path / "run", 7, "--mpi")
    job = run_job(command, launcher=launcher, ranks=2, mpi=mpi, check=True, settle=True)
    assert (job.stdout, job.stderr, job.leftovers) == ("marked\n" * 2, "", [])
    run = assert_whole(tmp_path / "run", [7, 7])
    assert (run.info["launcher"], run.fact("mpi")["abi"]) == (name, mpi)
    assert (run.info["job"] is None) == (launcher != "srun")


@each_launcher(quick="srun")
def test_inside_a_batch_job(launcher, slurm, tmp_path):
    script = line(*launch_line(launcher, 4), *marks("run", 7, "--mpi", "--until", "go"))
    options = ["--nodes=2", "--ntasks-per-node=2", "--mem=900M", "--time=7", "--job-name=marks"]
    with submit(["sbatch", *options, "--wrap", script], tmp_path, mpi=MPI_OF[launcher]) as job:
        # Rank 0 asks Slurm for the time limit, and does not hold up the job for the answer.
        job.wait_until(lambda: (run := load_if_there(tmp_path / "run")) and run.info["time_limit"])
        due = datetime.fromisoformat(job.records()[0]["EndTime"])
        (tmp_path / "go").touch()
        assert job.wait() == ["COMPLETED"], job
        assert job.output == "marked\n" * 4
        job_id = job.id
    run = assert_whole(tmp_path / "run", [7] * 4)
    assert (str(run.info["job"]["job_id"]), run.info["job"]["nodes"]) == (job_id, "node[1-2]")
    if slurm.distinct_hosts:
        assert run.info["hosts"] == ["node1", "node1", "node2", "node2"]
    assert list(run.memory["limit_bytes"]) == [900 << 20] * 4
    assert run.info["time_limit"]["limit_sec"] == 7 * 60
    assert run.info["time_limit"]["end_unix_sec"] == due.timestamp()
    assert run.ranks["cpus"].str.fullmatch(r"[0-9,-]+").all()


@pytest.mark.parametrize(
    ("launcher", "hidden", "name"),
    [slow("mpiexec", "MPI_LOCALRANKID", "pmi"), ("mpirun", "OMPI_COMM_WORLD_RANK", "pmix")],
)
def test_a_launcher_that_is_known_only_by_its_pmi(launcher, hidden, name, tmp_path):
    """No variable of PMIx gives the size, so MPI has to."""
    out, gate = tmp_path / "run", tmp_path / "go"
    command = ["env", "-u", hidden, *marks(out, 7, "--mpi", "--until", gate, quiet=False)]
    with start_job(command, launcher=launcher, ranks=2) as job:
        job.wait_until(lambda: (r := load_if_there(out)) and (r.n_ranks, r.gather) == (2, "mpi"))
        gate.touch()
        assert job.wait() == 0, job
    assert (warnings_in(job.stderr), job.stderr.count("marks on 2 ranks")) == ([], 1)
    run = assert_whole(out, [7, 7])
    assert (run.info["launcher"], run.gather) == (name, "mpi")


def test_the_argument_that_deepspeed_inserts_reaches_the_script(tmp_path):
    script, out = tmp_path / "echo.py", tmp_path / "run"
    script.write_text("import sys; print(*sys.argv[1:])")
    command = [PYTHON, "-u", "-m", "hpcprof", "--local_rank=1", "run", "-o", out, script, "a"]
    env = {"RANK": 1, "WORLD_SIZE": 2, "LOCAL_RANK": 1, "LOCAL_SIZE": 2, "CROSS_RANK": 0}
    assert run_job(command, env=env, check=True).stdout == "--local_rank=1 a\n"
    run = hpcprof.load(out)
    assert (run.info["launcher"], run.n_ranks, run.missing_ranks) == ("deepspeed", 2, (0,))


@pytest.mark.slow
@pytest.mark.parametrize("mpi", ["pmi2", "pmix"])
def test_commands_typed_into_the_shell_of_srun(slurm, tmp_path, mpi):
    alone, inner = line(*marks("alone", 3)), line("srun", "--overlap", *marks("inner", 4))
    step = ["srun", f"--mpi={mpi}", "--ntasks=2", "--pty", "bash", "--norc"]
    on_a_terminal = [PYTHON, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]
    typed = f"{alone}; {inner}; exit\n"
    run_job([*on_a_terminal, *step], env=slurm.env, stdin=typed, cwd=tmp_path, check=True)
    assert_whole(tmp_path / "alone", [3])
    assert_whole(tmp_path / "inner", [4, 4])


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [None, "mpirun"])
def test_spawned_workers_are_said_to_be_missing(launcher, tmp_path):
    command = ["hpcprof", "run", "-o", tmp_path, program("spawns.py")]
    job = run_job(command, launcher=launcher, check=True)
    (warning,) = warnings_in(job.stderr)
    run = hpcprof.load(tmp_path)
    assert (job.stdout, run.n_ranks, run.state) == ("3\n", 1, "complete")
    assert "MPI_Comm_spawn started are not ranks of this run" in run.info["warnings"][0]
    assert run.info["warnings"][0] in warning


@pytest.mark.slow
def test_mpi4py_futures(tmp_path):
    command = ["hpcprof", "run", "-o", tmp_path / "run", "-m", "mpi4py.futures"]
    job = run_job([*command, program("futures_pool.py")], launcher="mpiexec", ranks=3, check=True)
    assert job.stdout == "506\n"
    run = hpcprof.load(tmp_path / "run")
    assert (run.state, run.n_ranks, counted(run, 0, "map")) == ("complete", 3, 1)
    assert (counted(run, 0, "task"), counted(run, 1, "task") + counted(run, 2, "task")) == (0, 12)


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "late"), [("mpiexec", 0), ("srun", 1)])
def test_ranks_that_end_far_apart(launcher, late, tmp_path):
    """The early rank is gone, recorder, writer and all, before the late one may end."""
    out, gate = tmp_path / "run", tmp_path / "gate"
    script = f'[ "$PMI_RANK" = {late} ] && exec "$@" --until {gate}; "$@"; echo gone'
    with start_job(["sh", "-c", script, "sh", *marks(out, 5)], launcher=launcher, ranks=2) as job:
        job.wait_until(lambda: "gone" in job.stdout)
        assert hpcprof.load(out).state == "running"
        gate.touch()
        assert job.wait() == 0
    assert job.stderr == ""
    assert_whole(out, [5, 5])


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["mpiexec", "mpirun"])
def test_two_programs_in_one_launch(launcher, tmp_path):
    out = tmp_path / "run"
    command = [*marks(out, 3, "--mpi"), ":", "-n", 2, *marks(out, 4, "--mpi")]
    run_job(command, launcher=launcher, check=True)
    assert_whole(out, [3, 4, 4])


@each_launcher()
def test_only_some_programs_of_a_launch_are_wrapped(launcher, tmp_path):
    """The gather's collective would hang the job, so it must be left out unasked."""
    wrapped, bare = marks(tmp_path / "run", 3, "--mpi"), [PYTHON, program("marks.py"), 4, "--mpi"]
    if launcher == "srun":
        (tmp_path / "programs").write_text(f"0 {line(*wrapped)}\n1 {line(*bare)}\n")
        command = ["--multi-prog", tmp_path / "programs"]
        job = run_job(command, launcher="srun", ranks=2, check=True)
    else:
        job = run_job([*wrapped, ":", "-n", 1, *bare], launcher=launcher, check=True)
    assert job.stdout == "marked\n" * 2
    run = hpcprof.load(tmp_path / "run")
    assert (run.state, run.gather, run.missing_ranks) == ("complete", "journal", (1,))
    assert counted(run, 0, "mark") == 3


@pytest.mark.slow
def test_a_heterogeneous_job(tmp_path):
    step = line("srun", "--mpi=pmi2", *marks("run", 3, "--mpi"), ":", *marks("run", 4, "--mpi"))
    script = tmp_path / "job.sh"
    script.write_text(
        "#!/bin/sh\n#SBATCH -n1 -w node1 --mem=700M\n#SBATCH hetjob\n"
        f"#SBATCH -n2 -w node2 --mem=900M\n{step}\n"
    )
    with submit(["sbatch", script], tmp_path) as job:
        assert job.wait() == ["COMPLETED"] * 2, job
    run = assert_whole(tmp_path / "run", [3, 4, 4])
    assert list(run.memory["limit_bytes"]) == [700 << 20, 900 << 20, 900 << 20]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "options", "mpi", "fix"),
    [("srun", ["--mpi=none"], "mpich", "--mpi=pmi2"), ("mpiexec", [], "openmpi", "mpirun")],
)
def test_a_launcher_that_does_not_match_the_mpi(launcher, options, mpi, fix, tmp_path):
    command = marks(tmp_path / "run", 3, "--mpi")
    job = run_job(command, launcher=launcher, ranks=2, options=options, mpi=mpi, check=True)
    (warning,) = warnings_in(job.stderr)
    assert fix in warning
    run = assert_whole(tmp_path / "run", [3, 3])
    found = finding(run, "launcher-mismatch")
    assert (found.ranks, fix in found.advice) == ((0, 1), True)

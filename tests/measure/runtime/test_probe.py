"""The probe in a program that was not started with it."""

import pytest

import hpcprof
from tests.support.compilers import LAUNCHER_OF
from tests.support.jobs import PYTHON, program, run_job
from tests.support.matrix import slow
from tests.support.probed import calls
from tests.support.requires import requires


@pytest.mark.parametrize(
    ("mpi", "when"),
    [
        ("mpich", "running"),
        slow("openmpi", "running"),
        slow("mpich", "imported-inside"),
        slow("openmpi", "imported-before"),
    ],
)
def test_each_session_counts_from_zero(tmp_path, mpi, when):
    command = [PYTHON, program("probe/sessions.py"), tmp_path, when]
    run_job(command, launcher=LAUNCHER_OF[mpi], ranks=2, check=True)
    first, second = hpcprof.load(tmp_path / "first"), hpcprof.load(tmp_path / "second")
    assert calls(first) == {"MPI_Barrier": (6, 0)}
    assert calls(second) == {"MPI_Barrier": (10, 0)}
    assert list(first.mpi_status["init_sec"].isna()) == [when == "running"] * 2
    # The timer has found the probe, which was loaded after it.
    waits = second.operations.query("operation == 'sync'")["wait_sec"]
    assert list(waits) == pytest.approx(list(second.mpi["time_sec"]), rel=0.01)


@pytest.mark.parametrize(
    ("who", "output"),
    [
        ("python", "MainThread False\nend\n"),
        ("c", "MainThread False\nend\n"),
        ("exit", "end\n"),
        ("cleared", "end\n"),
    ],
)
def test_the_callback_runs_before_finalize_but_never_at_shutdown(who, output):
    requires("mpich")
    assert run_job([PYTHON, program("probe/finalizing.py"), who], check=True).stdout == output

"""Holding what the launcher said of the job's size against what MPI says."""

from hpcprof.record.job.description import Job
from hpcprof.record.job.launchers import Launch
from hpcprof.record.notices import say
from hpcprof.store import facts
from hpcprof.store.schema import MpiStatus
from hpcprof.store.sheet import Sheet

_SRUN_PLUGINS = {"mpich": "pmi2", "openmpi": "pmix"}
_OWN_LAUNCHERS = {"mpich": "MPICH's own mpiexec", "openmpi": "Open MPI's own mpirun"}
_WITHOUT_MPI = (*facts.TORCH_LAUNCHERS, "torch")  # a library may still start MPI in each rank


def check(sheet: Sheet, job: Job, is_session: bool) -> None:
    """Take the size from MPI if the launcher gave none, and warn if the two disagree."""
    launch, status = job.launch, sheet.only_row(MpiStatus)
    if status is None or facts.LAUNCHER_MISMATCH in sheet.facts:
        return
    if not launch.size_is_known and status.world_rank == launch.rank:
        sheet.n_ranks = status.world_size
        job.launch = launch._replace(size=status.world_size, size_is_known=True)
        return
    # Spawned workers have a world of their own, and may be children of this rank.
    if launch.launcher in _WITHOUT_MPI or facts.SPAWNED in sheet.facts:
        return
    if launch.size > 1 and status.world_size == 1:
        text = _worlds_of_one(launch, (sheet.known(facts.MPI) or facts.MpiLibrary()).abi)
    elif launch.size == 1 and status.world_size > 1 and not is_session:  # that may be on COMM_SELF
        text = (
            f"an MPI job of {status.world_size} ranks is recorded as a job of one; put "
            "`hpcprof run` after the launcher, and if it is there, set HPCPROF_RANK and "
            "HPCPROF_SIZE from that launcher's variables"
        )
    else:
        return
    sheet.fact(facts.LAUNCHER_MISMATCH, text)
    if launch.rank == 0:
        say(f"warning: {text}")


def launcher_for(launch: Launch, abi: str) -> str:
    """How to launch a program whose MPI does not match this launcher."""
    if launch.launcher == "srun":
        return f"add --mpi={_SRUN_PLUGINS.get(abi, 'pmix')} to srun"
    return f"launch it with {_OWN_LAUNCHERS.get(abi, 'the mpiexec of its own MPI')}"


def _worlds_of_one(launch: Launch, abi: str) -> str:
    fix = launcher_for(launch, abi)
    return (
        f"{launch.size} ranks were launched, but each is alone in an MPI world of one, "
        f"as the launcher does not match the program's MPI; {fix}"
    )

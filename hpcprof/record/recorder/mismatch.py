"""Noticing that the launcher and MPI disagree on the job's size, which is otherwise silent."""

from hpcprof.record.job.launchers import Launch
from hpcprof.record.notices import say
from hpcprof.store import facts
from hpcprof.store.schema import MpiStatus
from hpcprof.store.sheet import Sheet

_SRUN_PLUGINS = {"mpich": "pmi2", "openmpi": "pmix"}
_OWN_LAUNCHERS = {"mpich": "MPICH's own mpiexec", "openmpi": "Open MPI's own mpirun"}


def check(sheet: Sheet, launch: Launch, is_session: bool) -> None:
    if launch.launcher == "torchrun" or facts.LAUNCHER_MISMATCH in sheet.facts:
        return
    status = sheet.only_row(MpiStatus)
    if status is None:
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


def _worlds_of_one(launch: Launch, abi: str) -> str:
    if launch.launcher == "srun":
        fix = f"add --mpi={_SRUN_PLUGINS.get(abi, 'pmix')} to srun"
    else:
        fix = f"launch it with {_OWN_LAUNCHERS.get(abi, 'the mpiexec of its own MPI')}"
    return (
        f"{launch.size} ranks were launched, but each is alone in an MPI world of one, "
        f"as the launcher does not match the program's MPI; {fix}"
    )

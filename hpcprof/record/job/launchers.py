"""Which rank of which launch this is. The innermost launcher wins, and gives all the values."""

import os
import re
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from hpcprof.errors import HpcprofError
from hpcprof.store.rundir import new_launch_id
from hpcprof.system import proc

Environ = Mapping[str, str]
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # the batch shell, salloc's shell and the like


class Launch(NamedTuple):
    launcher: str
    id: str
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int | None = 1
    mixed: bool = False  # the ranks run different commands, so no one of them names the run


def detect(env: Environ) -> Launch:
    launch = _torchrun(env) or _open_mpi(env) or _hydra(env) or _srun(env)
    if launch is None:
        # Ranks of an unknown launcher need an id in common; the claim keeps launches apart.
        launch = (
            Launch("custom", "custom")
            if env.get("HPCPROF_SIZE")
            else Launch("none", new_launch_id())
        )
    rank, size = (
        _number(env, "HPCPROF_RANK", launch.rank),
        _number(env, "HPCPROF_SIZE", launch.size),
    )
    if not rank < size < 2**31:
        raise HpcprofError(
            f"rank {rank} of {size} cannot be; set HPCPROF_RANK and HPCPROF_SIZE together"
        )
    launch_id = env.get("HPCPROF_LAUNCH_ID") or launch.id
    if not re.fullmatch(r"[\w.+-]{1,64}", launch_id):
        raise HpcprofError(
            f"HPCPROF_LAUNCH_ID: must be up to 64 letters, digits and ._+-, not {launch_id!r}"
        )
    if (rank, size) != (launch.rank, launch.size):
        launch = launch._replace(rank=rank, size=size, local_rank=rank, local_size=None)
    return launch._replace(id=launch_id)


def _torchrun(env: Environ) -> Launch | None:
    if "TORCHELASTIC_RUN_ID" not in env:
        return None
    place = _place(env, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    names = ("TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT")
    return Launch("torchrun", _digest(env, *(env.get(name, "") for name in names)), *place)


def _open_mpi(env: Environ) -> Launch | None:
    if "OMPI_COMM_WORLD_RANK" not in env:
        return None
    names = ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")
    place = _place(env, *(f"OMPI_COMM_WORLD_{name}" for name in names))
    key = env.get("OMPI_MCA_orte_precondition_transports") or env.get("PMIX_NAMESPACE", "")
    return Launch("mpirun", _digest(env, key), *place, _number(env, "OMPI_NUM_APP_CTX", 1) > 1)


def _hydra(env: Environ) -> Launch | None:
    if "MPI_LOCALRANKID" not in env:
        return None
    rank_variable = "PMI_RANK" if "PMI_RANK" in env else "PMI_ID"
    place = _place(env, rank_variable, "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
    one_node = place[1] == place[3]
    key, mixed = "", False
    above = proc.ancestors()
    for pid, words in above:
        if os.path.basename(words[0]) == "hydra_pmi_proxy":
            # No variable names the launch. The port does, but recurs; a lone proxy's pid helps.
            flags = ("--control-port", "--upstream-host", "--upstream-port")
            key = " ".join(words[i + 1] for i, word in enumerate(words[:-1]) if word in flags)
            key += f" {pid}" if one_node else ""
            # Only mpiexec's own node sees its command line.
            mixed = one_node and not {":", "-configfile"}.isdisjoint(next(above, (0, []))[1])
            break
    return Launch("hydra", _digest(env, key), *place, mixed)


def _srun(env: Environ) -> Launch | None:
    step = env.get("SLURM_STEP_ID", "")
    if not step.isdecimal() or int(step) >= _FIRST_SPECIAL_STEP:
        return None
    mixed = "SLURM_HET_SIZE" in env
    size_variable = "SLURM_NTASKS" if mixed else "SLURM_STEP_NUM_TASKS"
    rank, size, local_rank, _ = _place(env, "SLURM_PROCID", size_variable, "SLURM_LOCALID", "")
    restarts = _number(env, "SLURM_RESTART_COUNT", 0)
    launch_id = f"{env.get('SLURM_JOB_ID', '')}-{step}" + (f"r{restarts}" if restarts else "")
    return Launch("srun", launch_id, rank, size, local_rank, _tasks_on_node(env), mixed)


def _tasks_on_node(env: Environ) -> int | None:
    """This node's share of a layout such as "3(x2),1"."""
    node = _number(env, "SLURM_NODEID", 0)
    layout = env.get("SLURM_STEP_TASKS_PER_NODE", "")
    for tasks, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout):
        node -= int(repeats or 1)
        if node < 0:
            return int(tasks)
    return None


def _place(env: Environ, *variables: str) -> tuple[int, int, int, int | None]:
    rank, size, local_rank, local_size = (_number(env, name, 0) for name in variables)
    return rank, size or 1, local_rank, local_size or None


def _number(env: Environ, variable: str, default: int) -> int:
    text = env.get(variable) or str(default)
    if not text.isdecimal() or len(text) > 18:
        raise HpcprofError(f"{variable}: must be a whole number, not {text[:40]!r}")
    return int(text)


def _digest(env: Environ, *parts: str) -> str:
    job = env.get("SLURM_JOB_ID")
    checksum = zlib.crc32(os.fsencode("|".join((*parts, env.get("SLURM_RESTART_COUNT", "")))))
    return f"{job}-{checksum:08x}" if job else f"{checksum:08x}"

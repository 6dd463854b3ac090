"""Which rank of which launch this is. The innermost launcher wins, and gives all the values."""

import os
import re
import struct
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from hpcprof.errors import HpcprofError
from hpcprof.store.rundir import new_launch_id
from hpcprof.system import proc

Environ = Mapping[str, str]
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # the batch shell, salloc's shell and the like
_PALS_HEADER = struct.Struct("=i76xi")  # of PALS's apinfo file: its version, and how many ranks


class Launch(NamedTuple):
    launcher: str
    id: str
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int | None = 1
    mixed: bool = False  # the ranks run different commands, so no one of them names the run
    size_is_known: bool = True  # else `size` is the least that it can be, until MPI tells

    @property
    def fixed_node(self) -> str | None:
        """This host, if a scheduler gave the id, so that it cannot recur on other nodes."""
        is_own_id = not (os.environ.get("HPCPROF_LAUNCH_ID") or os.environ.get("HPCPROF_SIZE"))
        is_scheduled = self.launcher in ("srun", "pals", "flux") and self.size_is_known
        return os.uname().nodename if is_own_id and is_scheduled else None


def detect(env: Environ) -> Launch:
    launch = _innermost(env)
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
    size_is_known = launch.size_is_known or bool(env.get("HPCPROF_SIZE"))
    return launch._replace(id=launch_id, size_is_known=size_is_known)


def _innermost(env: Environ) -> Launch | None:
    if launch := _torchrun(env) or _deepspeed(env) or _open_mpi(env) or _hydra(env) or _flux(env):
        return launch
    step = _srun(env)
    if step and step.size > 1:
        return step
    return _pals(env) or _pmi(env) or _pmix(env) or _torch_variables(env) or step


def _torchrun(env: Environ) -> Launch | None:
    if "TORCHELASTIC_RUN_ID" not in env:
        return None
    place = _place(env, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    # Each node counts only its own restarts, so the count is no part of an id that nodes share.
    restarts = env.get("TORCHELASTIC_RESTART_COUNT", "") if place[1] == place[3] else ""
    return Launch("torchrun", _torch_id(env, env["TORCHELASTIC_RUN_ID"], restarts), *place)


def _deepspeed(env: Environ) -> Launch | None:
    if not {"CROSS_RANK", "LOCAL_SIZE", "RANK"} <= env.keys():
        return None
    place = _place(env, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_SIZE")
    return Launch("deepspeed", _torch_id(env), *place)


def _torch_variables(env: Environ) -> Launch | None:
    """PyTorch's convention, which many launchers follow. The names may also mean something else."""
    if "RANK" not in env or "WORLD_SIZE" not in env:
        return None
    try:
        place = _place(env, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    except HpcprofError:
        return None
    rank, size = place[:2]
    return Launch("torch", _torch_id(env), *place) if size > max(rank, 1) else None


def _torch_id(env: Environ, *parts: str) -> str:
    return _digest(env, *parts, env.get("MASTER_ADDR", ""), env.get("MASTER_PORT", ""))


def _open_mpi(env: Environ) -> Launch | None:
    if "OMPI_COMM_WORLD_RANK" not in env:
        return None
    names = ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")
    place = _place(env, *(f"OMPI_COMM_WORLD_{name}" for name in names))
    key = env.get("OMPI_MCA_orte_precondition_transports") or env.get("PMIX_NAMESPACE", "")
    return Launch("mpirun", _digest(env, key), *place, _number(env, "OMPI_NUM_APP_CTX", 1) > 1)


def _hydra(env: Environ) -> Launch | None:
    rank_variable = "PMI_RANK" if "PMI_RANK" in env else "PMI_ID"
    # Scripts for other launchers set MPI_LOCALRANKID too, for Intel's oneCCL.
    if "MPI_LOCALRANKID" not in env or rank_variable not in env:
        return None
    place = _place(env, rank_variable, "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
    one_node = env.get("PMI_SIZE") == env.get("MPI_LOCALNRANKS")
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
    return Launch("hydra", _digest(env, key), *place, mixed, "PMI_SIZE" in env)


def _flux(env: Environ) -> Launch | None:
    if "FLUX_TASK_RANK" not in env:
        return None
    place = _place(env, "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID", "")
    return Launch("flux", _digest(env, env.get("FLUX_JOB_ID", "")), *place)


def _pals(env: Environ) -> Launch | None:
    """HPE Cray's mpiexec and aprun."""
    if "PALS_RANKID" not in env or _is_from_srun(env, "PALS_APID"):
        return None
    place = _place(env, "PALS_RANKID", "", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE")
    launch = Launch("pals", _digest(env, env.get("PALS_APID", "")), *place)
    size = _number(env, "PMI_SIZE", 0) or _pals_size(env)  # PMI_SIZE is not always set
    return launch._replace(size=size or launch.size, size_is_known=size > 0)


def _pals_size(env: Environ) -> int:
    try:
        with open(env.get("PALS_APINFO", ""), "rb") as file:
            version, size = _PALS_HEADER.unpack(file.read(_PALS_HEADER.size))
    except (OSError, struct.error):
        return 0
    return int(size) if version in (1, 5) and size > 0 else 0  # the layouts that are published


def _pmi(env: Environ) -> Launch | None:
    rank_variable = "PMI_RANK" if "PMI_RANK" in env else "PMI_ID"
    if rank_variable not in env or _is_from_srun(env, "PMI_JOBID"):
        return None
    place = _place(env, rank_variable, "PMI_SIZE", "", "")
    launch_id = _digest(env, env.get("PMI_JOBID", ""))
    return Launch("pmi", launch_id, *place, size_is_known="PMI_SIZE" in env)


def _pmix(env: Environ) -> Launch | None:
    if "PMIX_RANK" not in env or _is_from_srun(env, "PMIX_NAMESPACE"):
        return None
    place = _place(env, "PMIX_RANK", "", "", "")
    return Launch("pmix", _digest(env, env.get("PMIX_NAMESPACE", "")), *place, size_is_known=False)


def _is_from_srun(env: Environ, id_variable: str) -> bool:
    """Slurm's MPI plugins set other launchers' variables, with an id that ends in JOB.STEP."""
    step = f"{env.get('SLURM_JOB_ID')}.{env.get('SLURM_STEP_ID')}"
    return env.get(id_variable, "").endswith(step)


def _srun(env: Environ) -> Launch | None:
    step = env.get("SLURM_STEP_ID", "")
    if not step.isdecimal() or int(step) >= _FIRST_SPECIAL_STEP or _is_typed_into_srun(env):
        return None
    mixed = "SLURM_HET_SIZE" in env
    size_variable = "SLURM_NTASKS" if mixed else "SLURM_STEP_NUM_TASKS"
    rank, size, local_rank, _ = _place(env, "SLURM_PROCID", size_variable, "SLURM_LOCALID", "")
    restarts = _number(env, "SLURM_RESTART_COUNT", 0)
    launch_id = f"{env.get('SLURM_JOB_ID', '')}-{step}" + (f"r{restarts}" if restarts else "")
    return Launch("srun", launch_id, rank, size, local_rank, _tasks_on_node(env), mixed)


def _is_typed_into_srun(env: Environ) -> bool:
    """Whether this was started from the shell of `srun --pty`, on one of its tasks alone.

    Such a shell gives each command a process group of its own. The tasks of an srun that was typed
    into it inherit the variable, but have no terminal.
    """
    if "SLURM_PTY_PORT" not in env or os.getpgrp() == os.getsid(0):
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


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
    """From the variables for rank, size, local rank and local size. "" stands for none."""
    rank, size = (_number(env, name, 0) for name in variables[:2])
    local_rank, local_size = _number(env, variables[2], rank), _number(env, variables[3], 0)
    return rank, size or rank + 1, local_rank, local_size or None


def _number(env: Environ, variable: str, default: int) -> int:
    text = env.get(variable) or str(default)
    if not text.isdecimal() or len(text) > 18:
        raise HpcprofError(f"{variable}: must be a whole number, not {text[:40]!r}")
    return int(text)


def _digest(env: Environ, *parts: str) -> str:
    job = env.get("SLURM_JOB_ID")
    checksum = zlib.crc32(os.fsencode("|".join((*parts, env.get("SLURM_RESTART_COUNT", "")))))
    return f"{job}-{checksum:08x}" if job else f"{checksum:08x}"

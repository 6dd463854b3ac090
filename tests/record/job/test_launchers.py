import pytest

from hpcprof.errors import HpcprofError
from hpcprof.record.job.launchers import detect

BATCH_SHELL = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}
SRUN = BATCH_SHELL | {
    "SLURM_STEP_ID": "2",
    "SLURM_PROCID": "6",
    "SLURM_STEP_NUM_TASKS": "7",
    "SLURM_LOCALID": "0",
    "SLURM_NODEID": "2",
    "SLURM_STEP_TASKS_PER_NODE": "3(x2),1",
}
OPEN_MPI = {
    "OMPI_COMM_WORLD_RANK": "3",
    "OMPI_COMM_WORLD_SIZE": "4",
    "OMPI_COMM_WORLD_LOCAL_RANK": "1",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
    "PMIX_NAMESPACE": "a",
}
HYDRA = {"PMI_RANK": "1", "PMI_SIZE": "2", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "2"}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "x", "RANK": "9", "WORLD_SIZE": "16", "LOCAL_RANK": "1"}


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, ("none", 0, 1, 0, 1)),
        (BATCH_SHELL, ("none", 0, 1, 0, 1)),
        (SRUN | {"SLURM_STEP_ID": "4294967290"}, ("none", 0, 1, 0, 1)),
        (SRUN, ("srun", 6, 7, 0, 1)),
        (SRUN | {"PMI_RANK": "6", "PMI_SIZE": "7"}, ("srun", 6, 7, 0, 1)),
        (SRUN | OPEN_MPI, ("mpirun", 3, 4, 1, 2)),
        (SRUN | HYDRA, ("hydra", 1, 2, 1, 2)),
        (SRUN | OPEN_MPI | TORCHRUN, ("torchrun", 9, 16, 1, None)),
        ({"RANK": "3", "WORLD_SIZE": "4"}, ("none", 0, 1, 0, 1)),
        ({"HPCPROF_RANK": "2", "HPCPROF_SIZE": "3"}, ("custom", 2, 3, 2, None)),
    ],
)
def test_the_innermost_launcher_gives_all_the_values(env, expected):
    launch = detect(env)
    found = launch.launcher, launch.rank, launch.size, launch.local_rank, launch.local_size
    assert found == expected


def test_the_id_is_shared_by_ranks_and_not_by_launches():
    assert detect(SRUN).id == detect(SRUN | {"SLURM_PROCID": "1"}).id == "7-2"
    assert detect(SRUN | {"SLURM_RESTART_COUNT": "1"}).id == "7-2r1"
    assert detect(OPEN_MPI).id == detect(OPEN_MPI | {"OMPI_COMM_WORLD_RANK": "0"}).id
    assert detect(OPEN_MPI).id != detect(OPEN_MPI | {"PMIX_NAMESPACE": "b"}).id
    assert detect(TORCHRUN).id != detect(TORCHRUN | {"TORCHELASTIC_RESTART_COUNT": "1"}).id
    assert detect(SRUN | {"HPCPROF_LAUNCH_ID": "mine"}).id == "mine"


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({"HPCPROF_RANK": "1"}, "rank 1 of 1"),
        ({"HPCPROF_SIZE": "-2"}, "HPCPROF_SIZE: must be a whole number"),
        ({"HPCPROF_LAUNCH_ID": "../up"}, "HPCPROF_LAUNCH_ID: must be"),
    ],
)
def test_a_wrong_override_is_refused(env, said):
    with pytest.raises(HpcprofError, match=said):
        detect(env)

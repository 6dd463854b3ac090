import struct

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
TORCH = {"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "1", "MASTER_PORT": "29500"}
DEEPSPEED = TORCH | {"CROSS_RANK": "1", "CROSS_SIZE": "2", "LOCAL_SIZE": "2"}
FLUX = {
    "FLUX_JOB_ID": "ƒ3E",
    "FLUX_TASK_RANK": "5",
    "FLUX_JOB_SIZE": "8",
    "FLUX_TASK_LOCAL_ID": "1",
}
PALS = {"PALS_APID": "a-b", "PALS_RANKID": "5", "PALS_LOCAL_RANKID": "1", "PALS_LOCAL_SIZE": "4"}
ONE_TASK = SRUN | {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}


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
        (SRUN | DEEPSPEED, ("deepspeed", 3, 4, 1, 2)),
        (SRUN | FLUX | {"PMI_RANK": "5", "PMI_SIZE": "8"}, ("flux", 5, 8, 1, None)),
        (FLUX | PALS, ("flux", 5, 8, 1, None)),
        (PALS | {"PMI_RANK": "5", "PMI_SIZE": "8"}, ("pals", 5, 8, 1, 4)),
        (PALS | {"PMIX_RANK": "5", "MPI_LOCALRANKID": "1"}, ("pals", 5, 6, 1, 4)),
        (SRUN | PALS, ("srun", 6, 7, 0, 1)),
        ({"PMI_RANK": "2", "PMI_SIZE": "3"}, ("pmi", 2, 3, 2, None)),
        (ONE_TASK | {"PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.7.2"}, ("srun", 0, 1, 0, 1)),
        (ONE_TASK | {"PMIX_RANK": "2", "PMIX_NAMESPACE": "other"}, ("pmix", 2, 3, 2, None)),
        (ONE_TASK | TORCH, ("torch", 3, 4, 1, None)),
        (SRUN | TORCH, ("srun", 6, 7, 0, 1)),  # a batch script exported them, for all tasks alike
        ({"RANK": "captain", "WORLD_SIZE": "4"}, ("none", 0, 1, 0, 1)),
        ({"RANK": "4", "WORLD_SIZE": "4"}, ("none", 0, 1, 0, 1)),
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
    assert detect(FLUX).id != detect(FLUX | {"FLUX_JOB_ID": "ƒ3F"}).id
    assert detect(PALS).id != detect(PALS | {"PALS_APID": "a-c"}).id
    assert detect(SRUN | {"HPCPROF_LAUNCH_ID": "mine"}).id == "mine"


def test_torchruns_count_of_restarts_parts_launches_but_not_nodes():
    restarted = {"TORCHELASTIC_RESTART_COUNT": "1"}
    one_node, two_nodes = (TORCHRUN | {"LOCAL_WORLD_SIZE": size} for size in ("16", "8"))
    assert detect(one_node).id != detect(one_node | restarted).id
    assert detect(two_nodes).id == detect(two_nodes | restarted).id


@pytest.mark.parametrize(("version", "expected"), [(5, (24, True)), (9, (6, False))])
def test_the_size_under_pals_is_in_its_file(tmp_path, version, expected):
    # The start of pals_header_t, as C lays it out. The last field is the number of ranks.
    header = struct.pack("@iNNNiNNiNNi", version, *range(100, 109), 24)
    (tmp_path / "apinfo").write_bytes(header + bytes(100))
    launch = detect(PALS | {"PALS_APINFO": str(tmp_path / "apinfo")})
    assert (launch.size, launch.size_is_known) == expected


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

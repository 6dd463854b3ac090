"""Slurm gives every node of a heterogeneous job the first component's SLURM_MEM_PER_NODE."""

import pytest

from hpcprof.system import limits

JOB = {
    "SLURM_HET_SIZE": "3",
    "SLURM_CPUS_ON_NODE": "2",
    "SLURM_MEM_PER_NODE": "100",
    "SLURM_JOB_NODELIST_HET_GROUP_0": "cpu[08-10],login",
    "SLURM_MEM_PER_NODE_HET_GROUP_0": "100",
    "SLURM_JOB_NODELIST_HET_GROUP_1": "cpu[07,11-12],rack[1-2]gpu[3]",
    "SLURM_MEM_PER_NODE_HET_GROUP_1": "200",
    "SLURM_JOB_NODELIST_HET_GROUP_2": "cpu1",
    "SLURM_MEM_PER_CPU_HET_GROUP_2": "150",
}


@pytest.mark.parametrize(
    ("node", "mebibytes"),
    [("cpu09", 100), ("cpu07", 200), ("cpu12", 200), ("rack2gpu3", 200), ("cpu1", 300)],
)
def test_a_node_has_the_limit_of_its_own_component(node, mebibytes, tmp_path):
    found = limits.memory_limit(JOB | {"SLURMD_NODENAME": node}, tmp_path)
    assert found == (mebibytes << 20, "slurm")

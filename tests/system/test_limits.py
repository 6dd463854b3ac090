import pytest

from hpcprof.system import limits

GIB = 1 << 30
V2 = {
    "proc/self/cgroup": "0::/slurm/job/step\n",
    "sys/fs/cgroup/slurm/job/step/memory.max": "max\n",
    "sys/fs/cgroup/slurm/job/step/memory.events": "oom 5\noom_kill 2\noom_group_kill 0\n",
    "sys/fs/cgroup/slurm/job/memory.max": f"{GIB // 4}\n",
    "sys/fs/cgroup/slurm/memory.max": f"{GIB // 2}\n",
}
V1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/x\n4:memory:/job/step\n0::/\n",
    "sys/fs/cgroup/memory/job/step/memory.limit_in_bytes": "9223372036854771712\n",
    "sys/fs/cgroup/memory/job/step/memory.oom_control": "oom_kill_disable 0\noom_kill 2\n",
    "sys/fs/cgroup/memory/job/memory.limit_in_bytes": f"{GIB // 4}\n",
}


@pytest.mark.parametrize("files", [V1, V2], ids=["v1", "v2"])
def test_the_limit_is_the_smallest_up_the_cgroup_tree(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits.memory_limit({}, tmp_path) == (GIB // 4, "cgroup")
    assert limits.memory_limit({"SLURM_MEM_PER_NODE": "100"}, tmp_path) == (100 << 20, "slurm")
    assert limits.oom_kills(limits.oom_counter(tmp_path)) == 2


def test_with_no_cgroup_slurm_or_the_host_gives_it(tmp_path):
    per_cpu = {"SLURM_MEM_PER_CPU": "100", "SLURM_CPUS_ON_NODE": "3"}
    assert limits.memory_limit(per_cpu, tmp_path) == (300 << 20, "slurm")
    assert limits.memory_limit({"SLURM_MEM_PER_NODE": "0"}, tmp_path)[1] == "host"
    assert limits.oom_kills(limits.oom_counter(tmp_path)) == -1


def test_memory_per_gpu(tmp_path):
    per_gpu = {"SLURM_MEM_PER_GPU": "100", "SLURM_GPUS_ON_NODE": "2"}
    assert limits.memory_limit(per_gpu, tmp_path) == (200 << 20, "slurm")


def test_only_the_allowed_threads_of_a_core_count(tmp_path):
    assert limits.cpus_per_core({2, 3}, tmp_path) is None
    topology = tmp_path / "sys/devices/system/cpu/cpu2/topology"
    topology.mkdir(parents=True)
    (topology / "thread_siblings_list").write_text("2,34\n")
    assert limits.cpus_per_core({2, 3, 34, 35}, tmp_path) == 2
    assert limits.cpus_per_core({2, 3}, tmp_path) == 1

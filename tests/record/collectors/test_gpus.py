"""The GPU collector, through the real nvidia-ml-py, against a stand-in for NVIDIA's library."""

import ctypes
import math
import os
import time
from pathlib import Path

import pytest

from hpcprof.record.collectors import node_gpus
from hpcprof.record.collectors.base import Rank, Tick
from hpcprof.record.collectors.gpus import GpuCollector
from hpcprof.store.sheet import Sheet
from hpcprof.system.nvml import Nvml
from tests.support.jobs import PYTHON, run_job, start_job
from tests.support.nvml import build_stand_in

ME, NEIGHBOUR = os.getpid(), os.getppid()
HOST_PID = 2**22 + 1  # above any real pid, so never a process here
MIB = 1 << 20
THREE = "gpu GPU-aa11 10 100000\ngpu GPU-bb22 80 250000\ngpu GPU-bb33 40 200000\n"
SPLIT = "gpu GPU-aa11 0 90000 split\nmig 0 MIG-c1 0\nmig 0 MIG-d2 3\n"


class KeptSheet(Sheet):
    def __init__(self):
        super().__init__(0, 1)
        self.gpus = {}

    def put(self, key, values):
        self.gpus[key] = values
        return super().put(key, values)


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nvml")
    variables = build_stand_in(directory)
    ctypes.CDLL(directory / "libnvidia-ml.so.1")  # so that pynvml finds it by name
    return variables


@pytest.fixture
def watch(variables, monkeypatch, tmp_path_factory):
    """Gives the sheet and the last tick, after a tick of 1 s on each state of the machine."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def watch(*machines, setting=None):
        if setting is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
        sheet = KeptSheet()
        collector = GpuCollector(Rank(0, tmp_path_factory.mktemp("run"), 0.0, pytest.fail), sheet)
        for number, machine in enumerate(machines, 1):
            Path(variables["NVML_STAND_IN"]).write_text(machine)
            tick = Tick(float(number), [ME], last=False)
            collector.collect(tick)
        return sheet, tick

    return watch


def test_only_the_device_that_holds_the_rank_counts(watch):
    machine = f"{THREE}process GPU-bb22 {ME} 300\nprocess GPU-aa11 {NEIGHBOUR} 50\n"
    sheet, tick = watch(machine, machine.replace(" 300", " 200").replace(" 80 ", " 40 "))
    assert list(sheet.gpus) == ["GPU-bb22"]
    row = sheet.gpus["GPU-bb22"]
    assert (row.name, row.observed_sec, row.busy_sec) == ("Stand-in 16GB", 2, pytest.approx(1.2))
    assert (row.memory_bytes, row.peak_bytes, row.total_bytes) == (200 * MIB, 300 * MIB, 16 << 30)
    assert (tick.gpu_busy_sec, tick.gpu_memory_bytes) == (row.busy_sec, 200 * MIB)


def test_a_shared_device_gives_the_ranks_own_memory(watch):
    sheet, _ = watch(f"{THREE}process GPU-aa11 {NEIGHBOUR} 900\nprocess GPU-aa11 {ME} 100\n")
    assert sheet.gpus["GPU-aa11"].memory_bytes == 100 * MIB


def test_two_devices_give_the_mean_time_and_the_summed_memory(watch):
    _, tick = watch(f"{THREE}process GPU-bb22 {ME} 100\nprocess GPU-bb33 {ME} 20\n")
    assert (tick.gpu_busy_sec, tick.gpu_memory_bytes) == (pytest.approx(0.6), 120 * MIB)


def test_a_device_counts_only_while_it_is_held(watch):
    sheet, _ = watch(THREE, f"{THREE}process GPU-bb22 {ME} 100\n", THREE)
    row = sheet.gpus["GPU-bb22"]
    assert (row.observed_sec, row.memory_bytes, row.peak_bytes) == (1, 0, 100 * MIB)


def test_energy_comes_from_the_counter_or_else_from_power(watch):
    old = f"gpu GPU-aa11 50 200000 old\nprocess GPU-aa11 {ME} 1\n"
    assert watch(old, old)[0].gpus["GPU-aa11"].energy_joules == 400
    new, start = old.replace(" old", ""), time.monotonic()
    joules = watch(new, new)[0].gpus["GPU-aa11"].energy_joules
    assert 200 < joules <= 200 + 200 * (time.monotonic() - start)  # the counter runs in real time


@pytest.mark.parametrize(
    ("machine", "setting", "expected"),
    [
        (THREE, "2,0", ["GPU-bb33", "GPU-aa11"]),
        (THREE, "0,2,-1,1", ["GPU-aa11", "GPU-bb33"]),
        (THREE, "1,7,0", ["GPU-bb22"]),
        (THREE, "GPU-bb3, GPU-aa11", ["GPU-bb33", "GPU-aa11"]),
        (THREE, "GPU-bb", []),
        (THREE, "NoDevFiles", []),
        (THREE.replace("100000", "1 forbidden"), "0", ["GPU-bb22"]),
        (SPLIT, "MIG-d2", ["MIG-d2"]),
        (SPLIT, "MIG-GPU-aa11/10/0", ["MIG-d2"]),
        (SPLIT, "0", ["MIG-c1"]),
    ],
)
def test_cuda_visible_devices(watch, machine, setting, expected):
    sheet, _ = watch(machine, setting=setting)
    assert sheet.facts == {"gpus_assigned": expected}
    assert not sheet.gpus


def test_a_mig_instance_has_memory_but_no_utilisation(watch):
    sheet, tick = watch(f"{SPLIT}process MIG-d2 {ME} 64\n")
    row = sheet.gpus["MIG-d2"]
    assert (row.memory_bytes, row.total_bytes) == (64 * MIB, 2 << 30)
    assert all(map(math.isnan, (row.busy_sec, row.energy_joules, tick.gpu_busy_sec)))


def test_in_a_container_the_visible_devices_in_use_stand_in(watch):
    machine = f"{THREE}process GPU-bb22 {HOST_PID} 70\nprocess GPU-aa11 {HOST_PID + 1} 5\n"
    machine = machine.replace(" 40 ", " 0 ")
    sheet, _ = watch(machine, machine, setting="1,2")
    assert {uuid: row.memory_bytes for uuid, row in sheet.gpus.items()} == {"GPU-bb22": 70 * MIB}


def test_an_assigned_device_that_works_for_no_listed_process_is_the_ranks(watch):
    sheet, _ = watch(THREE, THREE, THREE.replace(" 80 ", " 0 "), setting="1")
    assert {uuid: row.observed_sec for uuid, row in sheet.gpus.items()} == {"GPU-bb22": 2}


def test_other_peoples_processes_are_not_the_ranks(watch):
    theirs = f"{THREE}process GPU-aa11 {NEIGHBOUR} 5\n"
    just_ended = f"{theirs}process GPU-bb22 {HOST_PID} 70\n"
    sheet, tick = watch(theirs, just_ended, theirs)
    assert not sheet.gpus
    assert tick.gpu_memory_bytes == -1


def test_refused_queries_are_not_observed(watch):
    sheet, _ = watch("gpu GPU-aa11 50 1 mute\n", setting="0")
    assert math.isnan(sheet.gpus["GPU-aa11"].busy_sec)
    sheet, _ = watch(f"{THREE}process GPU-aa11 {ME} -1\nprocess GPU-aa11 {NEIGHBOUR} 8\n")
    assert sheet.gpus["GPU-aa11"].memory_bytes == 9 * MIB  # the whole device's


def test_a_lost_device_keeps_its_totals(watch):
    machine = f"gpu GPU-aa11 50 1000\nprocess GPU-aa11 {ME} 1\n"
    sheet, _ = watch(machine, machine.replace("1000", "1000 lost"), setting="0")
    assert (sheet.gpus["GPU-aa11"].observed_sec, sheet.gpus["GPU-aa11"].busy_sec) == (1, 0.5)


def test_a_broken_driver_is_named_and_an_absent_one_is_not(watch):
    assert "version mismatch" in watch("init 18\n")[0].facts["gpu_not_observed"]
    assert watch("init 9\n")[0].facts == {}
    watch("init 0\n")


def test_a_node_asks_the_driver_as_often_for_many_ranks_as_for_one(
    watch, variables, monkeypatch, tmp_path
):
    monkeypatch.setattr(node_gpus, "FRESH_SEC", math.inf)  # however slowly this machine runs
    Path(variables["NVML_STAND_IN"]).write_text(f"{THREE}process GPU-bb22 {ME} 100\n")
    queries, ask = [], Nvml._ask
    monkeypatch.setattr(Nvml, "_ask", lambda *words: queries.append(words[1]) or ask(*words))

    def n_queries(n_ranks):
        queries.clear()
        ranks = [Rank(n, tmp_path / str(n_ranks), 0.0, pytest.fail) for n in range(n_ranks)]
        collectors = [GpuCollector(rank, KeptSheet()) for rank in ranks]
        for second in (1.0, 2.0, 3.0):
            for collector in collectors:
                collector.collect(Tick(second, [ME], last=False))
        busy = [collector.sheet.gpus["GPU-bb22"].busy_sec for collector in collectors]
        assert busy == pytest.approx([2.4] * n_ranks)
        return len(queries)

    assert n_queries(8) == n_queries(1) > 0


def test_another_rank_takes_over_from_the_one_that_asked_the_driver(watch, variables, tmp_path):
    Path(variables["NVML_STAND_IN"]).write_text(THREE)
    code = f"""if True:
        import pathlib, signal
        from hpcprof.record.collectors.node_gpus import NodeGpus
        NodeGpus(pathlib.Path({str(tmp_path)!r}), 0).devices()
        print("serving", flush=True)
        signal.pause()
    """
    node = node_gpus.NodeGpus(tmp_path, 1)
    with start_job([PYTHON, "-c", code], env=variables) as first:
        first.wait_until(lambda: "serving" in first.stdout)
        assert (node.reading("GPU-bb22").busy_percent, node._own) == (80, None)
    assert node.reading("GPU-bb33").busy_percent == 40


def test_without_a_driver_nothing_is_imported():
    code = """if True:
        import sys
        from hpcprof.record.collectors import base, gpus
        from hpcprof.system import nvml
        from hpcprof.store.sheet import Sheet
        nvml._DRIVER_FILES = ()
        rank = base.Rank(0, None, 0.0, print)
        gpus.GpuCollector(rank, Sheet(0, 1)).collect(base.Tick(5.0, [1], False))
        print({"pynvml", "ctypes"} & set(sys.modules))
    """
    job = run_job([PYTHON, "-c", code], env={"LD_LIBRARY_PATH": None}, check=True)
    assert (job.stdout, job.stderr) == ("set()\n", "")

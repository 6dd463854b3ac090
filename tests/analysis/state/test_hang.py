import time

import pytest

import hpcprof
from hpcprof.store import schema as s
from hpcprof.views.terminal import watch
from tests.support.full_run import MIB, SEC, region
from tests.support.simulated import SimulatedRun

pytestmark = pytest.mark.filterwarnings("error")
NOW_SEC = 200.0


def rank(call="", peer=-1, for_sec=100.0, cpu=1.0, line=7, **more):
    return {"call": call, "peer": peer, "for_sec": for_sec, "cpu": cpu, "line": line, **more}


def load(tmp_path, ranks, ago=NOW_SEC):
    sim = SimulatedRun(tmp_path / "run", len(ranks))
    sim.fact("memory_limit", {"bytes": 1000 * MIB, "source": "cgroup"})
    start = time.time() - ago
    for sheet, spec in zip(sim.sheets, ranks, strict=True):
        if spec is None:
            continue
        end, open_ns = spec.get("end_sec", NOW_SEC), round(spec["for_sec"] * SEC)
        outer = sheet.put(0, region("main", -1, end, open_ns=round(end * SEC)))
        is_wait = spec["call"] == "sync"
        name = "sync" if is_wait else "step"
        sheet.put(1, region(name, outer, 150.0, is_wait=int(is_wait), open_ns=open_ns))
        sheet.put(0, s.Line("solve", "/src/job.py", spec["line"], end - spec["for_sec"], end))
        for at in (end - 40, end):
            read = int(at * spec.get("read", 0))
            waited = at * spec.get("wait", 1.0)
            point = s.Resource(at, 0.0, MIB, spec["cpu"] * at, waited, read, 0)
            sheet.put(at, point._replace(runnable_sec=at * spec.get("queued", 0.0)))
        if not is_wait:
            stage = 2 if spec["call"] == "MPI_Finalize" else 1
            status = s.MpiStatus(sheet.rank, len(ranks), SEC, open_ns, 150 * SEC, SEC, stage)
            sheet.put(0, status._replace(quiet_sec=spec["for_sec"]))
            if spec.get("on_listener"):
                sheet.put("main", s.MpiNow("", "", -1, 0.0))
            call = spec["call"] if stage == 1 else ""
            sheet.put(0, s.MpiNow(call, "", spec["peer"], spec["for_sec"]))
        ending = spec.get("status", {})
        sim.status(sheet.rank, end, start_unix_sec=start, peak_bytes=100 * MIB, **ending)
        sim.cut([sheet.rank])
    return hpcprof.load(sim.directory)


BARRIER = rank("MPI_Barrier")
COMPUTING, IDLE = rank(line=42), rank(cpu=0.0, line=42)
CRASHED = rank(end_sec=100.0, status={"ended": 1, "exit_signal": 11})
STOPPED = {"ended": 1, "exit_signal": 15, "stop_signal": 15, "stop_elapsed_sec": 170.0}
HANGS = {
    "each receives first": (
        [rank("MPI_Recv", 1), rank("MPI_Recv", 0), BARRIER],
        ("deadlock", (0, 1, 2), (0, 1)),
    ),
    "one skips the collective": (
        [BARRIER, BARRIER, rank("MPI_Recv", 0)],
        ("deadlock", (0, 1, 2), (2,)),
    ),
    "one leaves early": ([BARRIER, rank("MPI_Finalize")], ("deadlock", (0, 1), (1,))),
    "a send that never comes": (
        [rank("MPI_Finalize"), rank("MPI_Finalize"), rank("MPI_Recv", 1)],
        ("deadlock", (0, 1, 2), (1,)),
    ),
    "a cycle beside a working rank": (
        [rank("MPI_Send", 1), rank("MPI_Send", 0), COMPUTING],
        ("deadlock", (0, 1), (0, 1)),
    ),
    "all in one call": ([BARRIER, BARRIER], ("deadlock", (0, 1), ())),
    "a chain to a sleeper": (
        [rank("MPI_Recv", 1), rank("MPI_Recv", 2), IDLE, IDLE],
        ("idle", (0, 1), (2,)),
    ),
    "polling a sleeper": ([rank("MPI_Test", 1, cpu=0.0, wait=0.0), IDLE], ("idle", (0,), (1,))),
    "a sleeper on a busy node": ([BARRIER, rank(cpu=0.01, queued=0.05)], ("idle", (0,), (1,))),
    "without MPI": ([rank("sync", cpu=0.0), IDLE], ("idle", (0,), (1,))),
    "one outlives the signal that ends a deadlock": (
        [rank("MPI_Recv", 1, end_sec=170.0, status=STOPPED), rank("MPI_Recv", 0, status=STOPPED)],
        ("deadlock", (0, 1), (0, 1)),
    ),
    "all are told to stop, and one leaves the other waiting": (
        [rank(end_sec=170.0, status=STOPPED), rank("MPI_Recv", 0, status=STOPPED)],
        ("gone", (1,), (0,)),
    ),
    "a signal ended one rank alone": (
        [rank("MPI_Recv", 1, end_sec=170.0, status=STOPPED), rank("MPI_Recv", 0)],
        ("gone", (1,), (0,)),
    ),
    "a rank died": ([BARRIER, CRASHED, BARRIER], ("gone", (0, 2), (1,))),
}
HEALTHY = {
    "a long computation": [BARRIER, COMPUTING, BARRIER],
    "a chain to a working rank": [BARRIER, rank("MPI_Recv", 2), rank("MPI_Recv", 3), COMPUTING],
    "a master with one busy worker": [rank("MPI_Recv", -2), rank("MPI_Recv", 0), COMPUTING],
    "a long read": [BARRIER, rank(cpu=0.0, read=50 * MIB)],
    "a long MPI-IO read": [rank("MPI_File_read_all", read=50 * MIB)] * 2,
    "short sleeps": [BARRIER, rank(cpu=0.0, for_sec=1.0)],
    "short waits": [rank("MPI_Recv", 1, 1.0), rank("MPI_Recv", 0, 1.0)],
    "a large exchange": [rank("MPI_Alltoall", for_sec=15.0)] * 2,
    "polls between work": [rank("MPI_Iprobe", -2, wait=0.01)] * 2,
    "listening threads": [rank("MPI_Recv", -2, on_listener=True)] * 2,
    "all asleep, none waiting": [IDLE, IDLE],
    "a rank that gets no core": [BARRIER, rank(cpu=0.01, queued=0.99)],
    "a rank whose batches are 30 s late": [BARRIER, rank(end_sec=170.0)],
    "a wait that was over before its batch came": [
        rank("MPI_Recv", 1, 6.0),
        rank("MPI_Recv", 0, end_sec=192.0),
    ],
    "a rank that was not observed": [BARRIER, None],
}


@pytest.mark.parametrize("ago", [NOW_SEC, 9000], ids=["live", "killed"])
@pytest.mark.parametrize("case", HANGS)
def test_a_hang_names_the_rank_that_is_waited_for(tmp_path, case, ago):
    ranks, expected = HANGS[case]
    hang = load(tmp_path, ranks, ago).hang
    assert (hang.kind, hang.ranks, hang.waits_for, hang.for_sec) == (*expected, 100)


@pytest.mark.parametrize("case", HEALTHY)
def test_waiting_is_not_hanging(tmp_path, case):
    assert load(tmp_path, HEALTHY[case]).hang is None


def test_watch_keeps_nothing_of_a_large_run_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_MANY_RANKS", 2)
    run = load(tmp_path, [rank("MPI_Recv", 1), rank("MPI_Recv", 0)])
    assert "findings: hang" in watch.line(run)
    assert run.state == "running" and run not in watch._kept


def test_no_hang_is_concluded_while_all_batches_are_late(tmp_path):
    run = load(tmp_path, HANGS["each receives first"][0], ago=NOW_SEC + 60)
    assert (run.is_live, run.hang) == (True, None)


def test_ranks_in_one_place_are_shown_once(tmp_path):
    run = load(tmp_path, [BARRIER, BARRIER, IDLE, BARRIER])
    columns = ["ranks", "path", "call", "line", "for_sec", "node_peak_bytes", "limit_bytes"]
    assert run.places[columns].values.tolist() == [
        [(2,), "main/step", "", "solve (job.py:42)", 100, 400 * MIB, 1000 * MIB],
        [(0, 1, 3), "main/step", "MPI_Barrier", "solve (job.py:7)", 100, 400 * MIB, 1000 * MIB],
    ]
    assert run.hang.message == (
        "ranks 0-1,3 stuck in MPI_Barrier for 1m40s, "
        "waiting for rank 2, idle in main/step at solve (job.py:42)"
    )

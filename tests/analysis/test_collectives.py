"""What a report says of torch.distributed, on simulated runs."""

import time

import pytest

import hpcprof
from hpcprof.store import instants
from hpcprof.store import schema as s
from hpcprof.views import sections
from hpcprof.views.model import BRIEF, FULL, GLANCE, PAGE
from hpcprof.views.sections import call_tree, efficiency, last_stacks
from hpcprof.views.terminal import lay_out, plain
from tests.support.full_run import MIB, SEC, region
from tests.support.native_rows import put_samples
from tests.support.shaped import START, shaped_run
from tests.support.simulated import SimulatedRun

pytestmark = pytest.mark.filterwarnings("error")


def waiting(call, number, group="world", line=7, for_sec=20.0, ranks="0-2"):
    return s.TorchGroup(group, ranks, number, call, f"main (t.py:{line})", number, for_sec)


def past(number, group="world"):
    return waiting("all_reduce", number, group, for_sec=s.NAN)


def live(tmp_path, *ranks, cpu=0.0, facts=()):
    sim = SimulatedRun(tmp_path / "run", len(ranks))
    for key in facts:
        sim.fact(key, True)
    for sheet, rows in zip(sim.sheets, ranks, strict=True):
        for row in rows:
            sheet.put(row.group, row)
            sheet.put(row.call, s.TorchCall(row.call, row.site, row.number, 8))
        for at in (60.0, 100.0):
            sheet.put(at, s.Resource(at, 0.0, MIB, cpu * at, 0.0, 0, 0))
        sim.status(sheet.rank, 100.0, start_unix_sec=time.time() - 100)
    sim.cut()
    return hpcprof.load(sim.directory)


def test_a_deadlock_tells_who_is_where_and_who_never_arrived(tmp_path):
    early = [past(40), waiting("barrier", 1, "1", line=9)]
    run = live(tmp_path, early, [waiting("DDP all_reduce", 41)], early)
    assert run.hang.message == (
        "deadlock for 20.0 s: rank 1 is in all_reduce #41 (DDP) at main (t.py:7), where ranks 0,2 "
        "never arrived; ranks 0,2 are in barrier #1 of group 1 at main (t.py:9), where rank 1 "
        "never arrived"
    )
    assert "model.join()" in run.findings[0].advice


def test_different_calls_of_one_number_are_a_deadlock(tmp_path):
    run = live(tmp_path, *[[waiting("all_reduce", 5)]] * 2, [waiting("broadcast", 5, line=3)])
    assert "rank 2 is in broadcast #5 at main (t.py:3); ranks 0-1 are in all" in run.hang.message


def test_groups_that_all_members_have_entered_may_just_be_slow(tmp_path):
    first, second = (waiting("all_reduce", 5, g, ranks=r) for g, r in (("1", "0-1"), ("2", "2-3")))
    assert live(tmp_path, [first], [first], [second], [second]).hang is None


@pytest.mark.parametrize("cpu", [0.0, 1.0])
def test_waiting_for_a_rank_is_a_hang_only_if_that_is_idle(tmp_path, cpu):
    run = live(tmp_path, *[[waiting("all_reduce", 5)]] * 2, [past(4)], cpu=cpu)
    if cpu:
        assert run.hang is None
    else:
        assert "ranks 0-1 stuck in all_reduce #5 for 20.0 s, waiting for rank 2" in run.hang.message


def test_under_nccl_no_time_is_claimed_and_the_rank_that_is_behind_is_named(tmp_path):
    run = live(tmp_path, [past(9)], [past(8)], [past(9)], cpu=1.0, facts=["nccl"])
    assert run.collectives["time_sec"].isna().all()
    (section,) = [found for found in sections.build(run) if found.title == "torch.distributed"]
    assert section.blocks[-1].text.startswith(
        "rank 1 had queued fewer than others, last all_reduce #8"
    )


def reducing(tmp_path, *works, queued=0, sending_sec=0.0):
    def more(sheet):
        wait_ns = round(100 * SEC * (1 - works[sheet.rank]))
        sheet.put(0, s.TorchCall("DDP all_reduce", "main (t.py:7)", 500, 500 * 8 * MIB, wait_ns))
        sheet.put(0, s.Thread(1, 2, "gloo_tcp_loop", sending_sec, 0.0))
        for tick in range(51):
            at, waited = 2.0 * tick, 2.0 * tick * (1 - works[sheet.rank])
            sheet.put(tick, s.Resource(at, 100.0, MIB, at, waited, 0, 0, runnable_sec=queued * at))

    ranks = [{"status": {"wait_sec": 100 * (1 - work)}, "queued": queued} for work in works]
    run = hpcprof.load(shaped_run(tmp_path / "run", ranks, mpi=False, more=more))
    return {finding.kind: finding for finding in run.findings}


def test_a_job_that_is_bound_by_its_reductions_is_named(tmp_path):
    found = reducing(tmp_path, 0.3, 0.3)["communication-bound"]
    assert found.message == (
        "even the busiest rank spent 70% of the run in torch.distributed; the most went to DDP "
        "all_reduce at main (t.py:7): 500 calls of 8.00 MiB in 1m10s a rank"
    )
    assert "no_sync" in found.advice


def test_waiting_for_a_slow_rank_is_that_ranks_fault(tmp_path):
    found = reducing(tmp_path, 0.3, 0.95)
    assert (list(found), found["straggler"].ranks) == (["straggler"], (1,))


@pytest.mark.parametrize("sending_sec", [5.0, 40.0])
def test_on_crowded_cores_only_the_cpu_time_of_reductions_is_blamed(tmp_path, sending_sec):
    found = reducing(tmp_path, 0.5, 0.5, queued=0.4, sending_sec=sending_sec)
    assert ("communication-bound" in found) == (sending_sec == 40)


def test_a_job_that_died_for_want_of_an_mpi_library_is_given_the_remedy(tmp_path):
    raised = {"type": "RuntimeError", "message": "cannot load MPI library\nlibmpi.so: no such file"}
    ranks = [{"status": {"exit_status": 1}}]
    run = hpcprof.load(shaped_run(tmp_path / "run", ranks, mpi=False, facts={"exception": raised}))
    assert "pip install 'hpcprof[mpich]'" in run.ending.message


def words(section, detail=BRIEF):
    return " ".join(plain(lay_out([section], detail=detail)).split())


@pytest.mark.parametrize("time_ns", [30 * SEC, 0])
def test_the_call_tree_says_that_its_work_holds_collectives(tmp_path, time_ns):
    def more(sheet):
        sheet.put(0, region("step", -1, 90.0))
        sheet.put(1, region("sync", -1, 10.0, 10.0, is_wait=1))
        sheet.put(0, s.TorchCall("all_reduce", "main (t.py:7)", 500, MIB, time_ns))

    run = hpcprof.load(shaped_run(tmp_path / "run", [{}, {}], mpi=False, more=more))
    assert ("calls count as work" in words(call_tree.call_tree(run, BRIEF))) == bool(time_ns)


def test_a_deadlock_is_no_transfer(tmp_path):
    """After 20 s of work, each rank enters a collective of a group that the other never enters."""

    def more(sheet):
        level, group = instants.level_for(100 * SEC, 128), 2 << 32 | 1 + sheet.rank
        ends = (int((START + sec) * SEC) for sec in (0, 100))
        first, last = (ns >> instants.SLOT_BITS + level for ns in ends)
        sheet.put(None, s.MomentStatus(level))
        sheet.put(group, s.Group(group))
        for cell in range(first + 1, last):
            slot = instants.slot_of_cell(cell, level)
            since_ns = (slot << instants.SLOT_BITS) - int((START + 20) * SEC)
            span = s.OUTSIDE, SEC // 10, SEC // 10, 0, 0, s.NO_PEER, 0, 0, 0
            if since_ns > 0:
                span = s.IN_MPI, since_ns, 80 * SEC - since_ns, 1, 0, s.WHOLE_GROUP, 0, group, 1
            sheet.put(cell, s.Moment(slot, *span, "", "", "", ""))

    found = hpcprof.load(shaped_run(tmp_path / "run", [{"work": 0.2}] * 2, more=more)).efficiency
    assert (found.serialisation, found.transfer) == pytest.approx((0.2, 1.0), abs=0.02)


def test_the_bars_of_efficiency_leave_out_start_up_as_its_figures_do(tmp_path):
    def more(sheet):
        sheet.fact("group_start_sec", 20.0)
        sheet.put(0, s.TorchCall("init_process_group", "", 1, 0, (5 - 5 * sheet.rank) * SEC))

    ranks = [{"status": {"wait_sec": sec}} for sec in (35.0, 10.0)]
    run = hpcprof.load(shaped_run(tmp_path / "run", ranks, mpi=False, more=more))
    *_, sentence, plot = efficiency.efficiency(run, PAGE).blocks
    assert sentence.text.endswith("rank 1 works most, 1m10s")
    assert [bar["x"] for bar in plot.views[0].data] == [[50, 70], [30, 10]]


@pytest.mark.parametrize("detail", [GLANCE, BRIEF, PAGE])
def test_a_short_stack_reaches_the_users_line(tmp_path, detail):
    python = [("<module>", "/src/t.py"), ("main", "/src/t.py")]
    python += [(name, "/site-packages/torch/x.py") for name in ("backward", "run")]
    native = ["pybind11::cpp_function::dispatcher", *(f"Engine::f{i}" for i in range(9))]
    native += ["pybind11::init<pybind11::name, ...", "pthread_cond_wait"]
    frames = [s.NativeFrame(name, "python", -1, file, 7, 0, 0, 0) for name, file in python]
    frames += [s.NativeFrame(name, "native", -1, "", 0, 0, 0, 0) for name in native]

    def more(sheet):
        put_samples(sheet, {}, latest=";".join("f" * len(frames)), is_blocked=True, at_sec=100)
        for depth, frame in enumerate(frames):
            sheet.put(depth, s.NativeNow(sheet.put(frame.function, frame)))

    killed = [{"status": {"exit_status": -1, "exit_signal": 9}}]
    run = hpcprof.load(shaped_run(tmp_path / "run", killed, more=more))
    text = words(last_stacks.last_stacks(run, detail), detail)
    assert "rank 0: pthread_cond_wait < Engine::f8 < " in text
    assert "< backward (x.py:7) < main (t.py:7) <" in text
    assert "pybind11" not in text
    assert "pybind11" in words(last_stacks.last_stacks(run, FULL), FULL)

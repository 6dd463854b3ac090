"""Findings on simulated runs: the cases that a small machine cannot stage."""

import re

import pytest

import hpcprof
from hpcprof.analysis.thresholds import DEFAULTS
from hpcprof.store import schema as s
from hpcprof.views.report import sections
from hpcprof.views.terminal import lay_out, plain
from tests.support.full_run import JOB, region
from tests.support.jobs import ROOT
from tests.support.planted import finding, kinds
from tests.support.simulated import SimulatedRun

GIB = 1 << 30
START = 1_700_000_000.0
SLURM = {"job_id": "7", "step_id": "0", "cpus_per_task": None}


@pytest.fixture
def simulate(tmp_path_factory):
    def simulate(*ranks, seconds=100, mpi=True, job=None, facts=None, more=None, **settings):
        """Each rank is a dict of shares (work, cpu, queued) and GiB (rss), or functions of time."""
        directory = tmp_path_factory.mktemp("simulated") / "run"
        run = SimulatedRun(directory, len(ranks), settings.pop("per_node", 64))
        run.fact("job", JOB | (job or {}))
        run.fact("cpus", {"allowed": "0-63", "host": 64})
        run.fact("memory_limit", {"bytes": 64 * GIB, "source": "cgroup"})
        for key, value in (facts or {}).items():
            run.fact(key, value)
        for sheet, spec in zip(run.sheets, ranks, strict=True):
            _live(run, sheet, {"work": 1, "cpu": 1, "queued": 0, "rss": 1} | spec, seconds, mpi)
            if more:
                more(sheet)
        run.cut(last=True)
        return hpcprof.load(directory, **settings)

    return simulate


def _live(run, sheet, spec, seconds, mpi):
    cpu = wait = queued = peak = 0
    for tick in range(51):
        now = {key: value(tick / 50) if callable(value) else value for key, value in spec.items()}
        step, rss = seconds / 50 * bool(tick), int(now["rss"] * GIB)
        cpu, queued = cpu + step * now["cpu"], queued + step * now["queued"]
        wait, peak = wait + step * (1 - now["work"]), max(peak, rss)
        waited = wait if mpi else s.NAN
        point = tick * seconds / 50, 100.0, rss, cpu, waited, 0, 0, s.NAN, -1, queued
        sheet.put(tick, s.Resource(*point))
    if mpi:
        span_ns, wait_ns = int(seconds * 1e9), int(wait * 1e9)
        sheet.put(0, s.MpiStatus(sheet.rank, sheet.n_ranks, 0, 0, span_ns, wait_ns, 3))
        sheet.put(0, s.MpiCall("MPI_Waitall", "halo (a.c:7)", 100, wait_ns, 0))
    status = {"ended": 1, "exit_status": 0, "busy_threads": 1} | spec.get("status", {})
    totals = {"cpu_sec": cpu, "runnable_sec": queued, "wait_sec": waited, "peak_bytes": peak}
    run.status(sheet.rank, float(seconds), start_unix_sec=START, rss_bytes=rss, **totals, **status)


def working(*shares):
    return [{"work": share} for share in shares]


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ((0.9, 0.95, 1, 0.92), {}),
        ((0.33, 1), {"straggler": (1,)}),
        ((0.01, 0.33, 0.33, 1), {"straggler": (3,)}),
        ((0.33, 0.66, 1), {"imbalance": (2,)}),
        ((0.4, 0.4, 1, 1), {"imbalance": (2, 3)}),
        ((*[0.6] * 14, 0.97, 1), {"straggler": (14, 15)}),
        ((0.3, 0.3, 0.3), {"communication-bound": (0, 1, 2)}),
    ],
)
def test_patterns_of_work(simulate, shares, expected):
    assert kinds(simulate(*working(*shares))) == expected


def test_the_cost_is_what_the_others_wait(simulate):
    run = simulate(*working(0.4, 0.4, 1, 0.4), job={"slurm": SLURM | {"cpus_per_task": 1}})
    assert run.findings[0].cost_sec == pytest.approx(60)
    assert run.findings[0].core_hours == pytest.approx(60 * 4 / 3600)


def test_start_up_is_no_fault_until_it_is_long(simulate):
    ranks = {}, {"work": lambda t: t > 0.6}
    assert simulate(*ranks).verdict == "nothing stands out"
    assert kinds(simulate(*ranks, seconds=3600)) == {"straggler": (0,)}


def test_a_job_that_died_is_not_called_healthy(simulate):
    failed = simulate({}, {"status": {"exit_status": 3}})
    assert failed.verdict == "the job failed (exit-status); apart from that, nothing stands out"
    killed = simulate({"status": {"exit_status": -1, "exit_signal": 9}})
    assert killed.verdict.startswith("the job was killed (signal)")


def test_what_other_jobs_cause_is_not_the_jobs_fault(simulate):
    crowded = {"cpu": 0.4, "queued": 0.6}
    run = simulate(crowded, {"work": 0.4})
    assert (
        run.verdict == "nothing stands out, but ranks were kept from a core up to 60% of the time"
    )
    assert not simulate(crowded, crowded | {"work": 0.4}).findings  # it yields as it waits
    assert not simulate(crowded | {"work": 0.3}, crowded | {"work": 0.3}).findings


def test_a_straggler_shows_among_ranks_that_crowd_one_another(simulate):
    def on_two_cores(sheet):
        sheet.fact("cpus", {"allowed": "0-1", "host": 2})

    ranks = [{"work": work, "cpu": 0.5, "queued": 0.5} for work in (0.5, 1, 0.5, 0.5)]
    assert kinds(simulate(*ranks, more=on_two_cores), "oversubscribed") == {"straggler": (1,)}


def test_among_other_jobs_cpu_time_shows_a_straggler_that_computes(simulate):
    napping = {"work": 0.45, "cpu": 0.27, "queued": 0.43}
    assert kinds(simulate(napping, {"cpu": 0.55, "queued": 0.45})) == {"straggler": (1,)}


def test_a_rate_that_falls_for_want_of_a_core_is_no_slowdown(simulate):
    def epochs(sheet):
        sheet.put(0, s.Phase("train", 20, 100.0, 2000.0, 0.0))
        for epoch in range(20):
            end_sec = min(epoch + 1, 10) * 2.5 + max(epoch - 9, 0) * 7.5
            sheet.put(epoch, s.Epoch("train", epoch, end_sec, 2.5 if epoch < 10 else 7.5, 100.0))

    assert "from 40 to 13.3 samples/s" in finding(simulate({}, more=epochs), "slowdown").message
    crowded = {"cpu": lambda t: 1 if t < 0.25 else 1 / 3, "queued": lambda t: (t >= 0.25) * 2 / 3}
    assert not simulate(crowded, more=epochs).findings


@pytest.mark.parametrize(("answers", "expected"), [(40, "straggler"), (None, "imbalance")])
def test_a_master_is_left_out_and_workers_lag_only_in_lockstep(simulate, answers, expected):
    def star(sheet):
        for peer in [0] if sheet.rank else [1, 2, 3]:
            sheet.put(peer, s.MpiPeer(peer, answers or 10 * max(peer, sheet.rank), 800))

    assert kinds(simulate(*working(1, 0.3, 0.3, 0.9), more=star)) == {expected: (3,)}
    assert not simulate(*working(1, 0.3, 0.3, 0.3), more=star).findings


@pytest.mark.parametrize("annotated", [True, False])
def test_under_nccl_the_rank_that_loads_slowly_is_named(simulate, annotated):
    def steps(sheet):
        load_sec = 60.0 if sheet.rank == 1 else 10.0
        if annotated:
            sheet.put(0, region("load", -1, load_sec, counts=100))
            sheet.put(1, region("backward", -1, 100 - load_sec, counts=100))
            return
        top = sheet.put(0, s.Stack(-1, "main", "train.py", 9, 100 - load_sec, 0.0))
        inner = sheet.put(1, s.Stack(top, "_BaseDataLoaderIter.__next__", "dataloader.py", 7, 0, 0))
        inner = sheet.put(2, s.Stack(inner, "fetch", "fetch.py", 5, 0.0, 0.0))
        sheet.put(3, s.Stack(inner, "Images.__getitem__", "train.py", 3, load_sec, 0.0))

    run = simulate({}, {}, mpi=False, facts={"nccl": True}, more=steps)
    assert run.efficiency is None
    assert kinds(run) == {"straggler": (1,)}
    assert run.findings[0].cost_sec == pytest.approx(50, abs=1)


def test_growth_gives_the_time_left_on_the_node(simulate):
    leak = {"rss": lambda t: 2 + 10 * t}
    # Two ranks gain 0.2 GiB a second, and 64 - 12 - 12 - 1 are left at the end.
    found = finding(simulate(leak, {}, leak), "memory-growth")
    assert found.ranks == (0, 2)
    assert found.message.endswith("node0000 reaches its limit of 64.0 GiB in another 3m15s")


def test_a_passing_peak_neither_hides_a_leak_nor_makes_one(simulate):
    def with_peak(until):
        return {"rss": lambda t: 2 + 10 * min(t, until) + 30 * (0.39 < t < 0.43)}

    assert kinds(simulate(with_peak(1))) == {"memory-growth": (0,)}
    assert not simulate(with_peak(0.78)).findings


def test_ranks_that_sit_in_one_call_are_not_communicating(simulate):
    def stuck(sheet):
        sheet.put(0, s.MpiStatus(sheet.rank, 2, 0, 0, 10**10, 10**10, 1, quiet_sec=10.0))

    assert not simulate(*working(0, 0), seconds=10, more=stuck).findings


def test_a_leak_at_the_end_of_each_of_a_few_epochs_is_growth(simulate):
    assert kinds(simulate({"rss": lambda t: 2 + int(t * 4.9)})) == {"memory-growth": (0,)}


@pytest.mark.parametrize(
    "rss",
    [lambda t: 1 + min(t, 0.6) * 9, lambda t: 1 + min(t, 0.74) * 9, lambda t: 1 + t * 50 % 12.9],
)
def test_a_plateau_or_a_sawtooth_is_not_growth(simulate, rss):
    assert not simulate({"rss": rss}).findings


def test_a_node_near_its_limit(simulate):
    run = simulate({}, {}, {"rss": 20}, {"rss": 40}, per_node=2)
    assert kinds(run) == {"memory-limit": (2, 3)}
    assert run.findings[0].host == "node0001"


def test_an_estimate_that_is_too_high_or_only_a_lower_bound(simulate):
    def declared(size, lower_bound):
        return simulate({}, facts={"estimate": {"bytes": size, "lower_bound": lower_bound}})

    assert kinds(declared(8 * GIB, False)) == {"estimate-off": (0,)}
    assert not declared(GIB // 8, True).findings


def test_a_gpu_that_slurm_gave_and_nobody_took(simulate):
    def on_the_first(sheet):
        sheet.put(0, s.Gpu("GPU-a", "A100", 100.0, 90.0, GIB, GIB, 8 * GIB, s.NAN))

    settings = {"facts": {"gpus_assigned": ["GPU-a", "GPU-b"]}, "more": on_the_first}
    run = simulate({}, {}, job={"slurm": SLURM}, **settings)
    assert "never used 1 of the job's 2 GPUs" in finding(run, "idle-gpu").message
    assert not simulate({}, {}, **settings).findings


def test_stored_thresholds_apply_and_can_be_overridden(simulate):
    job = {"config": {"thresholds": {"uneven_share": 0.9}}}
    assert not simulate(*working(0.3, 1), job=job).findings
    assert simulate(*working(0.3, 1), job=job, thresholds={"uneven_share": 0.1}).findings


def test_the_report_shows_the_five_most_costly(simulate):
    def idle_device(sheet):
        sheet.put(0, s.Gpu("GPU-a", "A100", 100.0, 10.0, GIB, GIB, 8 * GIB, s.NAN))

    run = simulate(
        {"work": 0.1, "rss": lambda t: 30 + 30 * t},
        {"work": 0.5},
        facts={"estimate": {"bytes": GIB, "lower_bound": False}},
        more=idle_device,
    )
    order = ["memory-limit", "idle-gpu", "communication-bound", "straggler"]
    assert [found.kind for found in run.findings][:4] == order
    text = plain(lay_out(sections(run)))
    assert re.findall(r"^  (\d)\. ", text, re.MULTILINE) == list("12345")
    assert f"and, less costly: {run.findings[5].kind}" in text


def test_the_next_submission_states_its_margins(simulate):
    rank = {"rss": 16, "cpu": 3.1, "status": {"busy_threads": 4}}
    advice = simulate(rank, rank, seconds=20 * 3600, job={"slurm": SLURM}).submission
    options = ["--mem=41G", "--time=1-06:01:00", "--cpus-per-task=3"]
    assert list(advice.lines) == [f"#SBATCH {option}" for option in options]
    assert "plus 25%" in advice.requests[0].reason
    assert "plus 50%" in advice.requests[1].reason
    assert not advice.is_lower_bound
    assert simulate(rank).submission is None


def test_a_run_that_hit_its_time_limit_gives_lower_bounds(simulate):
    stopped = {"exit_status": -1, "exit_signal": 15, "stop_signal": 15, "stop_elapsed_sec": 600.0}
    limit = {"time_limit": {"end_unix_sec": START + 600, "limit_sec": 600}}
    run = simulate({"status": stopped}, seconds=600, job={"slurm": SLURM}, facts=limit)
    assert (run.end_reason, run.submission.is_lower_bound) == ("time-limit", True)
    assert run.submission.lines[:2] == ("#SBATCH --mem=64G", "#SBATCH --time=00:20:00")


def test_every_threshold_is_documented_with_its_default():
    page = (ROOT / "docs/findings.md").read_text()
    documented = re.findall(r"^\| `(\w+)` \| ([\d.]+) \|", page, re.MULTILINE)
    assert {name: float(value) for name, value in documented} == DEFAULTS

import json

import pytest

from hpcprof.commands import main
from hpcprof.store import schema
from tests.support.full_run import JOB, MIB, SEC, full_run, region
from tests.support.jobs import program, run_job
from tests.support.simulated import SimulatedRun

HOSTILE = "</script><b>[red]=1+1\x1b[2J"


def bulk_synchronous(
    directory, n_ranks=4, *, slow=None, peak=100 * MIB, mpi=True, end=None, **work
):
    """In "train", every rank does `work`, rank 1 does `slow` on top, and all then reduce."""
    work = {"load": 2.0, "solve": 6.0, "tiny": 0.01} | work
    transfer_sec, slow = work.pop("transfer", 1.0), slow or {}
    work = {name: sec for name, sec in work.items() if sec}
    span_sec = sum(work.values()) + sum(slow.values()) + transfer_sec
    run = SimulatedRun(directory, n_ranks)
    run.fact("job", JOB)
    for sheet in run.sheets:
        own = {name: sec + slow.get(name, 0) * (sheet.rank == 1) for name, sec in work.items()}
        wait = span_sec - sum(own.values())
        seen = wait if mpi else 0.0
        train = sheet.put("train", region("train", -1, span_sec, seen))
        sheet.put("reduce", region("reduce", train, wait, seen))
        for name, sec in own.items():
            sheet.put(name, region(name, train, sec))
        sheet.put(0, schema.Phase("train", 1, span_sec, 1000.0, 1000 / span_sec))
        if mpi:
            span_ns, wait_ns = round(span_sec * SEC), round(wait * SEC)
            sheet.put(0, schema.MpiStatus(sheet.rank, n_ranks, 0, 0, span_ns, wait_ns, 3))
            sheet.put(0, schema.MpiCall("MPI_Allreduce", "a.c:1", 1, wait_ns, 8))
        ending = end or {"ended": 1, "exit_status": 0}
        run.status(sheet.rank, span_sec + 1, peak_bytes=peak, start_unix_sec=1.7e9, **ending)
    run.cut()
    return directory


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return bulk_synchronous(tmp_path_factory.mktemp("compare") / "base")


def compare(capsys, *words):
    status = main(["compare", *map(str, words)])
    out, err = capsys.readouterr()
    return status, json.loads(out) if "--json" in words and out else out, err


def test_a_run_is_no_different_from_itself(tmp_path, capsys):
    run = full_run(tmp_path / "run")
    status, found, _ = compare(capsys, run, run, "--json", "--fail-above", "0%")
    assert (status, found["parts"], found["check"]["passed"]) == (0, [], True)
    assert [change["relative"] for change in found["overall"]] == [0] * 6
    assert "No change." in compare(capsys, run, run)[1]


def test_a_slow_rank_is_blamed_and_not_those_who_wait(base, tmp_path, capsys):
    # A little noise in the network makes the waiting grow by more than the work did.
    slower = bulk_synchronous(tmp_path / "b", slow={"load": 3.0}, transfer=1.9)
    _, found, _ = compare(capsys, base, slower, "--json")
    assert [(c["name"], c["a"], c["b"]) for c in found["parts"][:2]] == [
        ("train/load", 2, 5),
        ("MPI_Allreduce", 1, pytest.approx(1.9 + 3 * 3 / 4)),
    ]
    assert found["overall"][0]["relative"] == pytest.approx(3.9 / 10.01)


def test_a_slower_network_is_on_top(base, tmp_path, capsys):
    slower = bulk_synchronous(tmp_path / "b", transfer=4.0, solve=5.0, load=2.5)
    _, out, _ = compare(capsys, base, slower)
    assert "(+2.50 s). The main increase is in MPI_Allreduce, +3.00 s." in " ".join(out.split())
    assert out.index("train/solve") < out.index("train/load")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "result"),
    [
        # Less work, better spread, but a slower network: the work must not get the blame.
        (
            {"solve": 5.8, "transfer": 6.0},
            "(+1.80 s). The main increase is in MPI_Allreduce",
        ),
        ({"solve": 2.0, "load": 5.5, "slow": {"load": 3.0}}, "The main saving is in train/solve"),
        ({"solve": 2.0, "load": 5.5, "tiny": 3.0, "slow": {"load": 3.0}}, "in train/load, +3.50 s"),
    ],
)
def test_the_headline_names_a_part_that_changed_the_same_way(tmp_path, capsys, change, result):
    a = bulk_synchronous(tmp_path / "a", slow={"load": 3.0})
    b = bulk_synchronous(tmp_path / "b", **change)
    assert result in compare(capsys, a, b, "--json")[1]["result"]


def test_many_small_changes_have_no_one_cause(tmp_path, capsys):
    a, b = (
        bulk_synchronous(tmp_path / str(sec), **{f"part{i}": sec for i in range(8)})
        for sec in (1.0, 2.0)
    )
    assert compare(capsys, a, b, "--json")[1]["result"].endswith("No single part explains that.")


def test_partial_runs_get_no_verdict_on_speed(base, tmp_path, capsys):
    killed = {"ended": 1, "exit_signal": 9}
    a = bulk_synchronous(tmp_path / "a", end=killed)
    b = bulk_synchronous(tmp_path / "b", 8, solve=1.0, end=killed)
    nothing = "The elapsed times say nothing about speed, because"
    assert compare(capsys, a, b, "--json")[1]["result"] == f"{nothing} both runs are partial."
    assert compare(capsys, a, base, "--json")[1]["result"] == f"{nothing} A is partial."


@pytest.mark.parametrize("crowded", ["A", "B"])
def test_a_run_that_had_less_of_its_cores_says_so(tmp_path, capsys, crowded):
    def run(name):
        queued = 8.0 if name == crowded else 0.1
        end = {"ended": 1, "exit_status": 0, "cpu_sec": 8.0, "runnable_sec": queued}
        return bulk_synchronous(tmp_path / name, solve=12.0 if name == crowded else 6.0, end=end)

    a, b = run("A"), run("B")
    said = f"{crowded} had to share its cores: a rank queued for a core for up to 50% of the time"
    status, out, _ = compare(capsys, a, b, "--fail-above", "5%")
    assert status == (crowded == "B")
    assert all(said in " ".join(part.split()) for part in out.split("\nCheck\n"))
    (note,) = compare(capsys, a, b, "--fail-above", "5%", "--json")[1]["check"]["notes"]
    assert note.startswith(said)


def test_a_planted_slowdown_in_a_real_job(tmp_path, capsys):
    for name, extra_sec in (("a", 0), ("b", 0.8)):
        command = ["hpcprof", "run", "-o", tmp_path / name, program("watched.py")]
        run_job([*command, "solve", 5, extra_sec], launcher="mpiexec", ranks=2, check=True)
    status, found, _ = compare(capsys, tmp_path / "a", tmp_path / "b", "--json", "--fail-above=5%")
    # Only the start-up is left out: on a loaded machine it varies by seconds.
    top = next(c for c in found["parts"] if c["name"] not in ("(outside regions)", "MPI_Init"))
    assert (status, top["name"], top["failed"]) == (1, "train/solve", True)
    assert top["b"] >= 4


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        ({"solve": 6.4}, []),
        ({"solve": 7.0}, ["elapsed time", "train rate, sustained", "train/solve"]),
        ({"solve": 3.0}, []),
        ({"tiny": 0.09}, []),
        ({"solve": 4.0, "load": 4.0}, ["train/load"]),
        ({"solve": 0, "renamed": 6.0}, []),
        ({"peak": 110 * MIB}, []),
        ({"peak": 150 * MIB}, ["peak memory, largest rank"]),
        ({"solve": 1.0, "end": {"ended": 1, "exit_status": 3}}, ["B"]),
    ],
)
def test_what_fails_a_check(base, tmp_path, capsys, change, failed):
    changed = bulk_synchronous(tmp_path / "b", **change)
    status, found, _ = compare(capsys, base, changed, "--json", "--fail-above", "5%")
    assert [text.split(":")[0] for text in found["check"]["failures"]] == failed
    assert status == bool(failed)
    assert compare(capsys, base, changed)[0] == 0


def test_across_rank_counts(base, tmp_path, capsys):
    wider = bulk_synchronous(tmp_path / "b", 16, transfer=10.01)
    out = " ".join(compare(capsys, base, wider)[1].split())
    assert "On 4 times the ranks, the speed-up by train rate is 2.00" in out
    assert "scaling efficiency of 50%" in out
    assert "peak memory, all ranks 400 MiB 1.56 GiB +300%" in out


def test_what_one_run_did_not_observe_has_not_changed(base, tmp_path, capsys):
    _, found, _ = compare(capsys, base, bulk_synchronous(tmp_path / "b", mpi=False), "--json")
    assert found["notes"] == ["MPI calls were not observed in B, and are not compared"]
    assert found["parts"] == []
    assert [c["b"] for c in found["overall"] if c["kind"] == "efficiency"] == [None] * 3


def test_names_stay_text_within_80_columns(base, tmp_path, capsys):
    added = bulk_synchronous(tmp_path / "b", **{HOSTILE: 5.0, "long" * 40: 4.0})
    _, out, _ = compare(capsys, base, added, "--fail-above", "5")
    assert "<\\/script><b>[red]=1+1\\x1b[2J" in out
    assert "\x1b" not in out
    assert max(map(len, out.splitlines())) <= 80


@pytest.mark.parametrize("limit", ["fast", "-5%", "0.05", "nan%"])
def test_a_limit_must_be_a_percentage(base, capsys, limit):
    status, _, err = compare(capsys, base, base, f"--fail-above={limit}")
    assert (status, "give a percentage such as 5%" in err) == (2, True)


def test_a_check_needs_a_complete_base(base, tmp_path, capsys):
    killed = bulk_synchronous(tmp_path / "a", end={"ended": 1, "exit_signal": 9})
    status, _, err = compare(capsys, killed, base, "--fail-above", "5%")
    assert (status, "check against a complete run" in err) == (2, True)
    assert "A is partial: it was killed (signal)" in compare(capsys, killed, base)[1]

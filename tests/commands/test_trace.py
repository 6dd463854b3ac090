"""`run --trace` and `export`, as Perfetto's own trace processor reads the result."""

import itertools
import shutil

import pytest

import hpcprof
from hpcprof.commands import main
from hpcprof.errors import HpcprofError
from hpcprof.wire.trace_ledger import PAGES_AT
from tests.support.compilers import LAUNCHER_OF, compile_program
from tests.support.jobs import program, run_job, start_job
from tests.support.matrix import slow
from tests.support.requires import requires
from tests.support.trace_processor import query

SLICES = """select s.id, p.pid - 1, s.category, s.name, extract_arg(s.arg_set_id, 'debug.bytes')
    from slice s join process_track t on s.track_id = t.id join process p using (upid)
    where s.category = 'mpi' order by p.pid, s.ts"""
ARROWS = """select a.parent_id, b.parent_id, a.name, b.name, b.ts - a.ts from flow
    join slice a on a.id = slice_out join slice b on b.id = slice_in"""
COUNTS = "select name, count(*) from slice where category = '{}' group by name"
COUNTERS = """select p.pid - 1, t.name, c.value from counter c
    join process_counter_track t on c.track_id = t.id join process p using (upid) order by c.ts"""


def exported(out):
    assert main(["export", str(out), "-o", f"{out}-export"]) == 0
    return f"{out}-export/timeline.pftrace"


def counted(run):
    return run.mpi.groupby("call")["counts"].sum().to_dict()


def assert_sampled_timeline(out):
    """Without its trace, the run exports `run.timeline`."""
    for path in out.glob("trace_*"):
        path.unlink()
    states, places, counters = query(
        exported(out),
        """select p.pid - 1, s.name, s.ts / 1e9, (s.ts + s.dur) / 1e9 from slice s
        join process_track t on s.track_id = t.id join process p using (upid)
        where category = 'state' and depth = 0 order by 1, 3""",
        "select distinct name from slice where category = 'place' and depth = 1",
        COUNTERS,
    )
    timeline = hpcprof.load(out).timeline.query("end_sec > start_sec + 2e-9")
    rows = timeline[["rank", "state", "start_sec", "end_sec"]].itertuples(index=False)
    drawn = [row for row in states if row[3] > row[2] + 2e-9]
    assert drawn and drawn == [pytest.approx(tuple(row), abs=1e-6) for row in rows]
    assert {name for (name,) in places} >= set(timeline["place"]) - {""}
    assert {(0, "memory"), (1, "memory")} <= {row[:2] for row in counters}


def checked_arrows(slices, arrows):
    """How many arrows could be held against the numbers that messages.c shows around them."""
    places = {row[0]: place for place, row in enumerate(slices)}
    checked = 0
    for send, receive, *names, length_ns in arrows:
        assert names == ["send", "receive"] and length_ns > 0
        sender, receiver = slices[places[send]][1], slices[places[receive]][1]
        _, rank, _, call, number = slices[places[send] - 1]
        later = (row for row in slices[places[receive] + 1 :][:6] if row[3] != "MPI_Mrecv")
        later = [row for row in later if row[1] == receiver]
        shown = [row[4] for row in itertools.takewhile(lambda r: r[3] == "MPI_Bcast", later)]
        if (rank, call) == (sender, "MPI_Bcast") and len(later) >= 5:  # not at the span's edges
            is_one = slices[places[receive]][3] not in ("MPI_Waitall", "MPI_Waitsome")
            assert number in (shown[:1] if is_one else shown), slices[places[receive]]
            checked += 1
    return checked


@pytest.fixture(scope="module", params=["mpich", slow("openmpi")])
def passing(request, tmp_path_factory):
    """Runs messages.c with these options, and gives the job."""
    folder, mpi = tmp_path_factory.mktemp("messages"), request.param
    built = compile_program("trace/messages.c", folder, mpi, flags=["-Wno-stringop-overflow"])

    def run(out, *options, seconds=0, env=None):
        command = ["hpcprof", "run", "-o", out, *options, built, seconds]
        return run_job(command, launcher=LAUNCHER_OF[mpi], ranks=3, env=env, check=True)

    return run


def test_every_call_is_there_and_every_send_leads_to_its_own_receive(passing, tmp_path, capsys):
    passing(tmp_path / "run", "--trace")
    run = hpcprof.load(tmp_path / "run")
    slices, arrows, counts, counters = query(
        exported(tmp_path / "run"), SLICES, ARROWS, COUNTS.format("mpi"), COUNTERS
    )
    assert dict(counts) == counted(run)
    assert len(arrows) == run.mpi_peers["messages"].sum() == 79
    assert checked_arrows(slices, arrows) >= 70
    assert "note" not in capsys.readouterr().err
    for rank, points in run.resources.dropna(subset="rss_bytes").groupby("rank"):
        drawn = [value for own, name, value in counters if (own, name) == (rank, "memory")]
        assert drawn == points["rss_bytes"].tolist()

    cut = tmp_path / "run/trace_2.hpt"
    cut.write_bytes(cut.read_bytes()[: PAGES_AT + 5000])
    (tmp_path / "run/trace_1.hpt").unlink()
    exported(tmp_path / "run")
    notes = capsys.readouterr().err
    assert "the trace of rank 1 is missing" in notes and "sends have no arrow" in notes
    (tmp_path / "run/trace_0.hpt").write_text("something else")
    assert main(["export", str(tmp_path / "run"), "-o", str(tmp_path / "again")]) == 2
    assert "trace_0.hpt: not a trace" in capsys.readouterr().err


@pytest.mark.slow
def test_a_span_that_starts_late_has_true_arrows_and_stops_at_its_cap(passing, tmp_path):
    out = tmp_path / "run"
    command = "--trace=3:", "--interval=0.2"
    job = passing(out, *command, seconds=3.2, env={"HPCPROF_TRACE_MIB": "0.1"})
    assert job.stderr.count("at its cap of 100 KiB a rank") == 1, job
    assert "a rank's trace holds 100 KiB" in " ".join(hpcprof.load(out).limits["limit"])
    first = "select min(ts + dur) from slice"
    slices, arrows, ((first_ns,),) = query(exported(out), SLICES, ARROWS, first)
    assert first_ns >= 2.99e9
    assert len(slices) < 3 * 100 * 1024 / 32
    assert checked_arrows(slices, arrows) >= 0.8 * len(arrows) > 0


@pytest.mark.slow
def test_lammps_in_both_kinds_of_timeline(tmp_path):
    requires("lmp")
    out, melt = tmp_path / "run", "/usr/share/lammps/examples/melt/in.melt"
    command = ["hpcprof", "run", "--trace", "-o", out, "lmp", "-in", melt, "-log", "none"]
    run_job(command, launcher="mpirun", ranks=2, check=True)
    run = hpcprof.load(out)
    counts, arrows = query(exported(out), COUNTS.format("mpi"), ARROWS)
    assert dict(counts) == counted(run) and counted(run)["MPI_Send"] == 2034
    assert len(arrows) == 2034 + 78  # as mpiP counts MPI_Send and MPI_Sendrecv
    assert_sampled_timeline(out)


def test_a_killed_run_shows_its_regions_and_files_and_the_call_that_never_ended(tmp_path):
    out = tmp_path / "run"
    command = ["hpcprof", "run", "--trace", "-o", out, "--interval=0.1", program("trace/stuck.py")]

    def is_stuck():
        try:
            run = hpcprof.load(out)
        except HpcprofError:
            return False
        at = run.positions
        return list(at["path"]) == ["stuck"] * 2 and at["call_sec"].iloc[0] > 0.3

    with start_job(command, launcher="mpiexec", ranks=2) as job:
        job.wait_until(is_stuck, poll_sec=0.2)
        job.kill()
    assert main(["recover", "--force", str(out), "-o", str(tmp_path / "copy")]) == 0
    shutil.rmtree(out)
    arguments = "extract_arg(s.arg_set_id, 'debug.{}')".format
    regions, writes, unfinished, lanes, arrows, counters = query(
        exported(tmp_path / "copy"),
        COUNTS.format("region"),
        f"""select {arguments("bytes")}, p.name from slice s join slice p on s.parent_id = p.id
            where s.name = 'write' and {arguments("path")} glob '*/out-?.bin'""",
        f"select name from slice s where {arguments('note')} is not null order by name",
        "select count(distinct track_id) from slice where name in ('first', 'second')",
        ARROWS,
        COUNTERS,
    )
    assert dict(regions) == {"first": 2, "second": 2, "step": 10, "stuck": 2, "in the child": 1}
    assert writes == [(1000, "step")] * 10
    assert unfinished == [("MPI_Mprobe",), ("stuck",), ("stuck",)]
    assert lanes == [(4,)]
    assert len(arrows) == 10
    assert [v for rank, key, v in counters if (rank, key) == (1, "loss")] == [1, 0.5, 0.25, 0.2]
    assert_sampled_timeline(tmp_path / "copy")


@pytest.mark.slow
@pytest.mark.parametrize("style", ["launcher", "lightning"])
def test_ranks_that_the_program_starts_have_their_own_traces(tmp_path, style):
    out = tmp_path / "run"
    command = ["hpcprof", "run", "--trace", "-o", out, program("own_ranks.py"), style, tmp_path]
    run_job(command, check=True)
    (rows,) = query(
        exported(out),
        """select p.pid - 1, s.name, extract_arg(s.arg_set_id, 'debug.bytes') from slice s
        join process_track t on s.track_id = t.id join process p using (upid)
        where s.category = 'region' or s.name = 'write'
        and extract_arg(s.arg_set_id, 'debug.path') glob '*/out-?' order by 1, 2""",
    )
    assert rows == [(0, "train", None), (0, "write", 1000), (1, "train", None), (1, "write", 2000)]


def test_a_plain_trace_flag_is_not_confused_with_the_programs_words(tmp_path, capsys):
    out = tmp_path / "run"
    job = run_job(["hpcprof", "run", "-o", out, "--trace=9000:", "echo", "--trace"], check=True)
    assert job.stdout == "--trace\n"
    assert not list(out.glob("trace_*"))
    exported(out)
    assert "the trace is empty" in capsys.readouterr().err


@pytest.mark.parametrize("span", ["5", "9:3", "a:b", "-1:2", "nan:", "1:2:3", ""])
def test_a_bad_span_is_refused(span, capsys):
    assert main(["run", f"--trace={span}", "true"]) == 125
    assert "must be FROM:TO in seconds" in capsys.readouterr().err


def test_a_span_apart_from_its_flag_is_refused(capsys):
    assert main(["run", "--trace", "5:10", "true"]) == 125
    assert "as in --trace=5:10" in capsys.readouterr().err

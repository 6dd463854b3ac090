import json
import os
import pty
import re
import subprocess
import sys

import h5py
import numpy as np
import pytest
from rich.cells import cell_len

import hpcprof
from hpcprof.commands import main
from hpcprof.store import schema as s
from hpcprof.views import page
from tests.support.full_run import JOB, SEC, full_run, region
from tests.support.simulated import SimulatedRun

pytestmark = pytest.mark.filterwarnings("error")
HOSTILE = "</script><b>[red]=1+1\x1b[2J\n"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return full_run(tmp_path_factory.mktemp("report") / "run")


@pytest.fixture
def report(capsys):
    def call(*words):
        assert main(["report", *map(str, words)]) == 0
        out, err = capsys.readouterr()
        assert err == ""
        return out

    return call


def section(text, title):
    """Its lines, with each run of spaces as one."""
    (found,) = (part for part in text.split("\n\n") if re.match(rf"{title}(  |\n)", part))
    return [" ".join(line.split()) for line in found.splitlines()[1:]]


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_the_first_screen(report, directory):
    text = report(directory)
    assert text.startswith("Job") and text.index("Time budget") < text.index("Findings")
    assert "State complete after 10." in " ".join(section(text, "Job"))
    assert section(text, "Efficiency")[0] == "parallel 39% = load balance 70% x communication 56%"
    tree = section(text, "Call tree")
    assert tree[2] == "reduce 16 5.50 s 4.00 s 7.00 s 0* 0 s 5.50 s"  # it waited: not the slow one
    assert tree[3] == "load 16 2.50 s 1.00 s 4.00 s 3 2.50 s 0 s"
    peak, estimate, _ = section(text, "Memory")
    assert peak.endswith("max 103 MiB on rank 3") and estimate.startswith("Estimate 80.0 MiB")
    assert section(text, "Rates")[1] == "train 2 9.00 s 8,000 2,250 888.9"


def test_the_details(report, directory):
    text = report(directory)
    assert section(text, "MPI")[2] == "MPI_Send 160 1.00 s 1.00 s 1.00 s 0 1.25 KiB"
    assert "MPI_Init 500 ms" in section(text, "MPI")[3]
    assert section(text, "MPI call sites")[2] == "halo (a.c:21) MPI_Send 120 750 ms 750 ms 750 ms 0"
    assert "load (train.py:11) 28% 2.50 s 0 s 2.50 s" in section(text, "Hot spots")
    assert section(text, "cProfile")[1] == "train.py:9(load) 16 3.50 s 3.50 s"
    assert section(text, "Scalars")[1] == "load 8 0.25 0.5 0.25 0.75"
    assert section(text, "Tasks")[1] == "load 8 2.75 s 1.92 s 1.00 s 6.00 s 2.18"
    assert section(text, "GPUs")[-1] == "power not observed"
    assert "0.22% of the job's" in section(text, "hpcprof's own cost")[0]


@pytest.mark.slow
def test_it_is_as_short_for_many_ranks(report, directory, tmp_path):
    def from_the_job_on(path):
        return report(path).partition("Job  ")[2].splitlines()

    few, many = from_the_job_on(directory), from_the_job_on(full_run(tmp_path / "run", 1024))
    assert len(many) == len(few)
    assert max(map(cell_len, many)) <= 80


@pytest.mark.parametrize("name", [HOSTILE, "求解器" * 60, "x" * 500])
def test_names_stay_text_and_fit(report, tmp_path, name):
    path = full_run(tmp_path / "run", 2, name)
    text = report(path)
    assert max(map(cell_len, text.splitlines())) <= 80
    assert text.replace("\n", "").isprintable()
    shown = r"</script><b>[red]=1+1\x1b[2J\n" if name == HOSTILE else name
    assert shown in section(report(path, "--all"), "Call tree")[3]
    assert strict_json(report(path, "--json"))["call_tree"][2]["operation"] == name


@pytest.mark.slow
def test_a_terminal_gets_colour_but_names_cannot_drive_it(tmp_path):
    path = full_run(tmp_path / "run", 2, HOSTILE)
    ours, theirs = pty.openpty()
    env = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"}
    command = [sys.executable, "-m", "hpcprof", "report", path, "--all"]
    with (
        subprocess.Popen(command, stdout=theirs, env=env) as process,
        open(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # how a terminal reads once its last writer is gone
            while True:
                shown += screen.read(65536)
    assert process.returncode == 0
    assert b"32mcomplete" in shown
    assert b"[red]=1+1" in shown and b"\x1b[2J" not in shown


def test_a_pipe_of_any_encoding_works_without_numba(tmp_path):
    code = (
        "import sys, hpcprof.commands as c; assert not c.main(); assert 'numba' not in sys.modules"
    )
    command = [sys.executable, "-c", code, "report", full_run(tmp_path / "run", 2, "é")]
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, env=env, capture_output=True, timeout=100)
    assert done.returncode == 0, done.stderr
    assert rb"\xe9" in done.stdout and b"\x1b" not in done.stdout


def test_long_tables_keep_their_costliest_rows(report, tmp_path):
    sim = SimulatedRun(tmp_path / "run", 1)
    top = sim.sheets[0].put("top", region("top", -1, 1000.0))
    for n in range(30):
        sim.sheets[0].put(n, region(f"part{n}", top, 1.0 + n))
    sim.status(0, 1000.0, ended=1, exit_status=0)
    sim.cut(last=True)
    text = report(sim.directory)
    tree = section(text, "Call tree")
    assert [row.split()[0] for row in tree[1:13]] == ["top", *(f"part{29 - n}" for n in range(11))]
    assert tree[13:] == ["(19 more paths; --all shows them)", "waiting not observed"]
    assert section(text, "Efficiency")[0].startswith("not observed")
    assert not re.search(r"^(MPI|Memory|Rates|Hot spots|Scalars|Tasks|GPUs)\b", text, re.M)
    assert "part0 1 1.00 s 1.00 s" in section(report(sim.directory, "--all"), "Call tree")


def test_a_death_shows_its_cause_traceback_and_places(report, tmp_path):
    sim = SimulatedRun(tmp_path / "run", 5)
    sim.fact("job", JOB)
    traceback = (
        "Traceback:\n"
        + '  File "/src/job.py", line 8, in mesh\n' * 40
        + "ValueError: bad \x1b[2Jmesh\n"
    )
    fact = {"type": "ValueError", "message": "bad mesh", "traceback": traceback, "elapsed_sec": 9}
    sim.sheets[3].fact("exception", fact)
    for sheet in sim.sheets[:4]:
        sheet.put(0, region("solve", -1, 8.0, open_ns=8 * SEC))
        if sheet.rank < 3:
            sheet.put(0, s.MpiNow("MPI_Recv", "", 3, 2.0))
        sim.status(sheet.rank, 9.0, start_unix_sec=1e9)
    sim.cut(range(4))
    text = report(sim.directory)
    job = section(text, "Job")
    assert "State failed (exception) after 9.00 s, partial" in job
    assert "Cause rank 3 raised ValueError: bad mesh" in job
    assert any(line.startswith("Partial nothing from rank 4") for line in job)
    assert len(section(text, "Traceback")) == 12
    assert section(text, "Traceback")[-1] == r"ValueError: bad \x1b[2Jmesh"
    where = section(text, "Where the ranks were")
    assert where[0].startswith("- rank 3: in solve, at mesh (job.py:8)")
    assert "- ranks 0-2: in solve, in MPI_Recv with rank 3, for up to 2.00 s" in where
    assert strict_json(report(sim.directory, "--json"))["places"][1]["ranks"] == [0, 1, 2]


def test_call_sites_give_their_spread_and_keep_their_names(report, tmp_path):
    sim = SimulatedRun(tmp_path / "run", 4)
    long = "void LAMMPS_NS::CommBrick<3, std::vector<int> >::reverse_comm<int> (liblammps.so.0)"
    for sheet in sim.sheets:
        sheet.put(0, s.MpiStatus(sheet.rank, 4, 0, 0, 9 * SEC, SEC, 3))
        sheet.put(0, s.MpiCall("MPI_Send", long, 5, (1 + 4 * (sheet.rank == 2)) * SEC, 0))
        sim.status(sheet.rank, 10.0, ended=1, exit_status=0)
    sim.sheets[3].put(1, s.MpiCall("MPI_Recv", "dump (io.c:4)", 1, 3 * SEC, 0))
    sim.cut(last=True)
    text = report(sim.directory)
    assert section(text, "MPI call sites") == [
        "site, call calls mean min max rank",
        "dump (io.c:4)",
        "MPI_Recv [1] 1 3.00 s 3.00 s 3.00 s 3",
        "LAMMPS_NS::CommBrick::reverse_comm (liblammps.so.0)",
        "MPI_Send 20 2.00 s 1.00 s 5.00 s 2",
        "[n] on n ranks only; the times are over those",
    ]
    assert section(text, "MPI")[1].startswith("MPI_Recv [1] 1 3.00 s")
    assert long in report(sim.directory, "--all")


def test_a_run_that_outlives_its_first_death_has_one_elapsed_time(report, tmp_path, capsys):
    sim = SimulatedRun(tmp_path / "run", 2)
    sim.status(0, 1.84, start_unix_sec=1e9, ended=1, exit_signal=11)
    sim.status(1, 5.0, start_unix_sec=1e9 + 0.34, ended=1, exit_signal=9)
    sim.cut(last=True)
    job = " ".join(section(report(sim.directory), "Job"))
    assert "failed (signal) after 5.34 s" in job
    assert "rank 0 died of SIGSEGV; the run went on for 3.50 s more" in job
    assert strict_json(report(sim.directory, "--json"))["elapsed_sec"] == pytest.approx(5.34)
    assert main(["watch", str(sim.directory)]) == 0
    assert "after 5.34 s" in capsys.readouterr().out
    assert "after 5.34 s</span>" in page.render(hpcprof.load(sim.directory))
    assert "2 ranks, 5.34 s" in hpcprof.load(sim.directory)._repr_html_()


def test_a_run_with_no_batch_yet(report, tmp_path):
    path = SimulatedRun(tmp_path / "run", 2).directory
    assert "no rank has reported yet" in report(path, "--all")
    assert strict_json(report(path, "--json", "--all"))["state"] == "running"


def test_json(report, directory):
    document = strict_json(report(directory, "--json"))
    assert (document["state"], document["end_reason"], document["n_ranks"]) == ("complete", None, 4)
    assert document["efficiency"]["load_balance"] == 0.7
    assert document["gpus"][0]["power_watts"] is None
    assert repr(document["memory"][0]["peak_bytes"]) == "104857600"
    assert len(strict_json(report(directory, "--json", "--all"))["operations"]) == 12


def test_the_newest_run_is_the_default(report, tmp_path, monkeypatch):
    full_run(tmp_path / "hpcprof-runs" / "train-1", 2)
    monkeypatch.chdir(tmp_path)
    assert "Job  hpcprof-runs/train-1" in report()


@pytest.mark.parametrize("text", ["S50", h5py.string_dtype()])
def test_a_file_that_another_program_wrote(report, tmp_path, text):
    operations = [("operation", text), ("time_sec", "f4"), ("memory_mb", "f2"), ("counts", "u1")]
    tasks = [("taskname", text), ("duration", ">f4"), ("received", "i2"), ("mem_gb", "f4")]
    name = "réduction".encode()
    with h5py.File(tmp_path / "calc.hdf5", "w") as file:
        rows = [(name, 1, 3, 200), (b"read", 5, -1, 1), (name, 2, 7, 200)]
        file["performance_data"] = np.array(rows, operations)
        file["task_info"] = np.array([(b"sum", 1, 30000, 1), (b"sum", 3, 30000, 2)], tasks)
    shown = report(tmp_path / "calc.hdf5")
    expected = ["read 1 5.00 s -1.00 MiB", "réduction 400 3.00 s 7.00 MiB"]
    assert section(shown, "Operations")[1:] == expected
    assert section(shown, "Tasks")[1] == "sum 2 2.00 s 1.00 s 1.00 s 3.00 s 1.50"
    (task,) = strict_json(report(tmp_path / "calc.hdf5", "--json"))["task_summary"]
    assert (task["received"], task["mem_gb"]) == (60000, 2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["absent"], "absent: no such file"),
        (["."], "no profile.h5"),
        (["notes.txt"], "not an HDF5 file"),
        (["other.h5"], "neither performance_data nor task_info"),
        (["odd.h5"], "performance_data has no column operation"),
        (["odd.h5", "-c", "notes.txt"], "hang_sec"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("thresholds: {hang_seconds: 1}")
    for name, key in (("other.h5", "weights"), ("odd.h5", "performance_data")):
        with h5py.File(name, "w") as file:
            file[key] = np.arange(3)
    assert main(["report", *words]) == 2
    out, err = capsys.readouterr()
    assert out == "" and err.count("\n") == 1 and cause in err

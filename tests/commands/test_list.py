"""`hpcprof list`, and Slurm job ids in place of runs."""

import json
import shutil

import pytest

import hpcprof
from hpcprof.commands import main
from hpcprof.wire import protocol
from tests.support.jobs import PYTHON, run_job
from tests.support.marks import marks
from tests.support.shaped import SLURM, shaped_run, working


def listed(capsys, *words):
    assert main(["list", "--json", *map(str, words)]) == 0
    return {run["directory"].rpartition("/")[2]: run for run in json.loads(capsys.readouterr().out)}


def of_job(directory, **slurm):
    return shaped_run(directory, working(1, 1), job={"slurm": SLURM | slurm})


def test_each_run_is_a_line_that_agrees_with_its_report(tmp_path, capsys):
    slow = shaped_run(tmp_path / "a/slow", working(1, 0.4, 0.4, 0.4), 3600, job={"slurm": SLURM})
    shaped_run(tmp_path / "b/even\x1b", working(1, 1), job={"slurm": None})
    (tmp_path / "b/broken").mkdir()
    (tmp_path / "b/broken/profile.h5").write_text("not HDF5")
    before = sorted(tmp_path.rglob("*"))
    runs, run = listed(capsys, tmp_path), hpcprof.load(slow)
    assert sorted(tmp_path.rglob("*")) == before
    assert runs["slow"] == {
        "directory": str(slow),
        "state": "complete",
        "program": run.info["program"],
        "job_id": "7",
        "ranks": 4,
        "partial": False,
        "end_reason": None,
        "elapsed_sec": 3600,
        "core_hours": 4,
        "efficiency": pytest.approx(0.55),
        "finding": "straggler",
        "message": run.findings[0].message,
        "start": run.info["start"].isoformat(),
    }
    assert (runs["even\x1b"]["finding"], runs["even\x1b"]["job_id"]) == (None, None)
    assert runs["broken"]["state"] == "damaged"
    assert "not a readable profile" in runs["broken"]["message"]

    assert main(["list", str(tmp_path)]) == 0
    header, broken, first, second = capsys.readouterr().out.splitlines()
    assert header.split()[:4] == ["run", "start", "program", "job"]
    assert first.split()[-7:] == ["7", "complete", "4", "1h00m", "4.00", "55%", "straggler"]
    assert "even\\x1b" in second and "damaged" in broken
    assert main(["list", str(tmp_path / "nowhere")]) == 2
    assert "nowhere: no such directory" in capsys.readouterr().err


def test_a_saved_line_counts_only_while_the_run_and_the_analysis_are_the_same(tmp_path, capsys):
    run = shaped_run(tmp_path / "run", working(1, 0.4))
    true = listed(capsys, "--save", run)
    saved = json.loads((run / "listing.json").read_text())
    saved["line"][0] = "failed"  # so that its use shows

    def state_with(text):
        (run / "listing.json").write_text(text)
        return listed(capsys, run)["run"]["state"]

    assert listed(capsys, run) == true
    assert state_with(json.dumps(saved | {"stamp": [0, *saved["stamp"][1:]]})) == "complete"
    assert state_with(json.dumps(saved | {"line": ["failed", "soon"]})) == "complete"
    assert state_with("[") == "complete"
    assert state_with(json.dumps(saved)) == "failed"
    shutil.rmtree(run / "journal")
    shaped_run(run, working(1, 1, 1))
    assert listed(capsys, run)["run"]["ranks"] == 3


@pytest.mark.parametrize(("seconds", "is_saved"), [(300, False), (36_000, True)])
def test_only_a_long_job_spends_time_on_its_own_line(tmp_path, monkeypatch, seconds, is_saved):
    from hpcprof.record.outcome import Closing
    from hpcprof.record.writer import listing
    from hpcprof.store.recover import recover

    run = shaped_run(tmp_path / "run", working(1, 0.4), seconds)
    recover(run)
    monkeypatch.setattr(listing, "MOST_SEC", 100)  # however loaded this machine is
    listing.save_line(run, Closing(True, seconds, 0, 0, 0), closing_sec=0)
    assert (run / "listing.json").exists() == is_saved
    if is_saved:
        code = "import sys, hpcprof.commands as c; c.main(sys.argv[1:]); print(*sys.modules)"
        printed = run_job([PYTHON, "-c", code, "list", run], check=True).stdout.split()
        assert hpcprof.load(run).findings[0].kind in printed
        assert not {"pandas", "numpy", "h5py"} & set(printed)


def test_commands_take_a_job_id(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # no Slurm to ask
    of_job(tmp_path / "hpcprof-runs/solver-41-0", job_id="41")
    of_job(tmp_path / "hpcprof-runs/solver-42-0", job_id="42")
    of_job(tmp_path / "hpcprof-runs/solver-42-1", job_id="42", step_id="1")
    of_job(tmp_path / "results/task", job_id="45", array_job_id="43", array_task_id="2")
    of_job(tmp_path / "46", job_id="47")
    names = {"41": "solver-41-0", "42.1": "solver-42-1", "43_2": "task", "45": "task", "46": "46"}
    assert {word: hpcprof.load(word).directory.name for word in names} == names
    for words in ("report 41", "compare 41 45", "watch 43_2", "recover 41"):
        assert main(words.split()) == 0, words
    capsys.readouterr()
    assert set(listed(capsys, "42", "45")) == {"solver-42-0", "solver-42-1", "task"}
    assert main(["report", "42"]) == 2
    assert "that job has 2 runs (hpcprof-runs/solver-42-0, " in capsys.readouterr().err
    assert main(["export", "4"]) == 2
    assert "no run of such a Slurm job" in capsys.readouterr().err


@pytest.mark.slow
def test_a_job_is_found_from_another_directory(tmp_path):
    from tests.support import slurm

    run_job(marks("out", 1), launcher="srun", ranks=2, cwd=tmp_path, check=True)
    job_id = hpcprof.load(tmp_path / "out").info["job"]["job_id"]
    command = protocol.module_command("hpcprof", "list", "--json", job_id)
    (run,) = json.loads(run_job(command, env=slurm.cluster().env, check=True).stdout)
    assert (run["directory"], run["ranks"]) == (str(tmp_path.resolve() / "out"), 2)


def test_a_users_own_folder_called_journal_is_no_run_and_hides_none(tmp_path, capsys):
    (tmp_path / "paper/journal").mkdir(parents=True)
    (tmp_path / "paper/journal/draft.tex").touch()
    shaped_run(tmp_path / "paper/runs/first", working(1, 1))
    assert list(listed(capsys, tmp_path)) == ["first"]

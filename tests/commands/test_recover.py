import os
import signal
import subprocess
import sys
import time

import pytest

from hpcprof.commands import main
from hpcprof.store import profile_writer
from hpcprof.store.snapshot import read_run
from tests.support.counting import CountingRun, counts, listing


def killed_run(directory, age_sec=86_400):
    run = CountingRun(directory, 3)
    for rank in range(3):
        run.status(rank, 0.0, start_unix_sec=time.time() - age_sec)
    run.tick()
    (directory / "summaries_1.npz").write_bytes(b"summary")
    return run


@pytest.fixture
def run(tmp_path):
    return killed_run(tmp_path / "hpcprof-runs" / "run")


def recover(*arguments):
    return main(["recover", *map(str, arguments)])


def test_the_newest_run_becomes_a_profile_that_stands_alone(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert recover() == 0
        out, err = capsys.readouterr()
        assert out == "hpcprof-runs/run/profile.h5\n"
        assert "3 of 3 ranks (0-2)" in err
    alone = read_run((run.directory / "profile.h5").rename(tmp_path / "alone.h5"))
    assert alone.closed
    assert counts(alone) == run.truth()


def test_a_finished_run_is_left_as_it_is(run, capsys):
    run.tick(last=True)
    before = listing(run.close())
    assert recover(run.directory) == 0
    assert listing(run.directory) == before
    assert capsys.readouterr().err == "hpcprof: it was closed and whole already\n"


def test_a_run_that_may_be_alive_needs_force_and_then_goes_on(tmp_path, capsys):
    run = killed_run(tmp_path / "run", age_sec=0)
    assert recover(run.directory) == 2
    assert "--force" in capsys.readouterr().err
    assert not (run.directory / "profile.h5").exists()
    assert recover(run.directory, "--force") == 0
    run.tick()
    assert counts(read_run(run.directory)) == run.truth()


def test_a_copy_leaves_the_run_untouched(run, tmp_path):
    run.tick(last=True)
    before, copy = listing(run.directory), tmp_path / "new" / "copy"
    assert recover(run.directory, "-o", copy) == recover(run.directory, "-o", copy) == 0
    assert listing(run.directory) == before
    assert sorted(os.listdir(copy)) == ["profile.h5", "summaries_1.npz"]
    assert (copy / "summaries_1.npz").read_bytes() == b"summary"
    assert counts(read_run(copy)) == run.truth()


def test_a_copy_never_overwrites_another_run(run, tmp_path, capsys):
    other = killed_run(tmp_path / "other", age_sec=9999)
    for close in (False, True):
        if close:
            other.tick(last=True)
            other.close()
        before = listing(other.directory)
        assert recover(run.directory, "-o", other.directory) == 2
        assert "another run" in capsys.readouterr().err
        assert listing(other.directory) == before


def test_a_users_own_folder_called_journal_is_no_run_and_is_never_removed(run, tmp_path, capsys):
    draft = tmp_path / "paper/journal/draft.tex"
    draft.parent.mkdir(parents=True)
    draft.touch()
    assert main(["report", str(tmp_path / "paper")]) == 2
    assert "give the directory of one run" in capsys.readouterr().err
    run.tick(last=True)
    assert recover(run.directory) == 0
    (run.directory / "profile.h5").rename(tmp_path / "paper/profile.h5")
    assert recover(tmp_path / "paper") == 0
    assert draft.exists()


def test_bad_input_gives_one_line(run, tmp_path, capsys):
    (tmp_path / "file").touch()
    (tmp_path / "empty" / "journal").mkdir(parents=True)
    cases = [[tmp_path / "missing"], [tmp_path / "file"], [tmp_path / "empty"]]
    for arguments in (*cases, [run.directory, "-o", tmp_path / "file"]):
        assert recover(*arguments) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert str(arguments[-1]) in line


def test_an_interruption_leaves_nothing_behind(run, monkeypatch):
    before = sorted(os.listdir(run.directory))
    monkeypatch.setattr(profile_writer.os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    assert recover(run.directory) == 130
    assert sorted(os.listdir(run.directory)) == before


def test_a_kill_in_the_middle_is_cleaned_up_by_the_next_try(run):
    run.tick(last=True)
    code = f"""
import os, pathlib, signal
from hpcprof.store.recover import recover
os.fsync = lambda _: signal.raise_signal(signal.SIGKILL)
recover(pathlib.Path({str(run.directory)!r}))
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == -signal.SIGKILL
    assert counts(read_run(run.directory)) == run.truth()
    assert recover(run.directory) == 0
    assert sorted(os.listdir(run.directory)) == ["profile.h5", "summaries_1.npz"]

"""Runs that each released format's recorder left must open, whole, for good."""

import shutil

import pytest

from hpcprof.analysis.across_runs.aggregate import aggregate
from hpcprof.commands import main
from hpcprof.store import schema
from tests.stored.expected import STORED, assert_whole

each_format = pytest.mark.parametrize("version", range(1, schema.FORMAT_VERSION + 1))
each_run = pytest.mark.parametrize("name", ["complete", "cprofile", "killed"])


def copy(version, name, tmp_path):
    return shutil.copytree(
        STORED / f"format-{version}" / name, tmp_path / f"format-{version}" / name
    )


@each_format
@each_run
def test_it_opens_whole_and_gives_its_reports(version, name, tmp_path, capsys):
    directory = copy(version, name, tmp_path)
    assert_whole(directory)
    assert main(["report", str(directory)]) == 0
    assert "solve/é" in capsys.readouterr().out
    assert main(["report", str(directory), "--html", str(tmp_path / "page.html")]) == 0


@each_format
@pytest.mark.parametrize("lost", ["profile.h5", "nothing"])
def test_a_killed_run_is_read_from_its_journals_and_recovered(version, lost, tmp_path):
    directory = copy(version, "killed", tmp_path)
    (directory / lost).unlink(missing_ok=True)
    assert_whole(directory)
    assert main(["recover", str(directory)]) == 0
    shutil.rmtree(directory / "journal")
    assert_whole(directory)


@each_format
def test_its_summaries_give_the_rates_without_the_profile(version, tmp_path):
    directory = copy(version, "complete", tmp_path)
    (directory / "profile.h5").unlink()
    assert aggregate(directory)["train_rate"].tolist() == pytest.approx([500], rel=0.05)

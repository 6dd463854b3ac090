"""A section is one file, and every view draws it."""

import json
import shutil
import sys

import pandas as pd
import pytest

import hpcprof
from hpcprof.analysis.run import RunAnalysis
from hpcprof.commands import main
from hpcprof.views import sections
from hpcprof.views.terminal import plain, watch
from tests.support.full_run import full_run
from tests.support.jobs import program


@pytest.fixture
def with_a_new_section(tmp_path, monkeypatch):
    (tmp_path / "more").mkdir()
    shutil.copy(program("new_section.py"), tmp_path / "more")
    sections.declared(None)  # so that the real ones stay declared afterwards
    monkeypatch.setattr(sections, "__path__", [*sections.__path__, str(tmp_path / "more")])
    monkeypatch.setattr(sections, "_DECLARED", list(sections._DECLARED))
    table = pd.DataFrame({"file": ["a.h5"], "read_bytes": [2048.0], "lag_sec": [float("nan")]})
    monkeypatch.setattr(RunAnalysis, "novelties", table, raising=False)
    yield
    del sys.modules[f"{sections.__name__}.new_section"]


def test_a_new_section_file_reaches_every_view(with_a_new_section, tmp_path, capsys):
    run, page = str(full_run(tmp_path / "run")), tmp_path / "page.html"
    expected = "Novelties\n  file      read\n  a.h5  2.00 KiB\n  lag not observed\n"
    assert main(["report", run]) == 0
    assert f"{expected}\nEfficiency" in capsys.readouterr().out
    assert expected in plain(watch.screen(hpcprof.load(run), 80))

    assert main(["report", run, "--json", "--html", str(page)]) == 0
    rows = json.loads(capsys.readouterr().out)["novelties"]
    assert rows == [{"file": "a.h5", "read_bytes": 2048, "lag_sec": None}]
    assert '<td data-v="2048">2.00 KiB</td>' in page.read_text()
    assert "lag not observed" in page.read_text()

    assert main(["export", run, "-o", str(tmp_path / "out")]) == 0
    assert (tmp_path / "out/novelties.csv").read_text() == "file,read_bytes,lag_sec\na.h5,2048.0,\n"

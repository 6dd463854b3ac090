"""`hpcprof report --html` on odd runs and bad paths. No browser."""

import json
import math
import re

import h5py
import pytest

import hpcprof
from hpcprof.commands import main
from hpcprof.store import schema as s
from hpcprof.views import page
from hpcprof.views.page.tables import MOST_ROWS
from tests.support.full_run import JOB, MIB, full_run, region
from tests.support.simulated import SimulatedRun


def render(run):
    for sheet in run.sheets:
        run.status(sheet.rank, 10.0, ended=1, exit_status=0)
    run.cut(last=True)
    return page.render(hpcprof.load(run.directory))


def titles(html):
    return re.findall(r"<h2>(.*?) <small>", html)


def data(html):
    return json.loads(re.search(r'id="data">(.*?)</script>', html)[1])


@pytest.fixture
def run(tmp_path):
    return SimulatedRun(tmp_path / "run", 1)


def test_a_run_with_no_rank_yet_has_a_page_without_plotly(run):
    run.cut()
    html = page.render(hpcprof.load(run.directory))
    assert "no rank has reported yet" in html
    assert len(html) < 50_000


def test_unobserved_waiting_is_not_drawn_as_work(run):
    run.sheets[0].put(0, region("solve", -1, 9.0))
    run.sheets[0].put(0, s.Resource(10.0, 90.0, MIB, 9.0, s.NAN, -1, -1, s.NAN, -1))
    html = render(run)
    assert [view["label"] for view in data(html)["plots"]["timeline"]] == ["CPU", "Memory"]
    assert [frame["wait_sec"] for frame in data(html)["flames"]["flame-regions"]["frames"]] == [
        None,
        None,
    ]
    assert "waiting not observed" in html
    assert not {"MPI", "Rates", "Scalars", "GPUs", "Tasks"} & set(titles(html))


def test_a_long_series_keeps_its_spike_and_tells_of_values_that_are_not_finite(run):
    values = [1.0] * 2000
    values[777], values[1500:] = 50.0, [math.nan, math.inf] * 250
    for i, value in enumerate(values):
        run.sheets[0].put(i, s.Scalar("loss", i, i / 200, value))
    run.sheets[0].put(0, s.ScalarTotal("loss", 1500, 1549.0, 1.0, 50.0, math.inf))
    (view,) = data(render(run))["plots"]["key-0"]
    highest = next(trace for trace in view["data"] if trace["name"] == "max")
    assert max(highest["y"]) == 50
    assert len(highest["y"]) <= 240
    assert "became NaN at index 1,500, after 7.50 s; 500 values not finite" in view["note"]


def test_a_cut_tree_keeps_the_parent_of_a_heavy_path(run):
    sheet = run.sheets[0]
    for i in range(MOST_ROWS + 8):
        sheet.put(i, region(f"r{i}", -1, 1.0))
    parent = sheet.put("parent", region("brief parent", -1, 0.001))
    sheet.put("child", region("long task", parent, 9.0))
    html = render(run)
    tree = html[html.index('id="table-call-tree"') : html.index('id="table-entries"')]
    unfolded = re.findall(r'<tr(?![^>]*folded)[^>]*><td class="name">(.*?)<', tree)
    assert unfolded[-2:] == ["brief parent", "long task"]
    assert "10 more paths; hpcprof export has them all" in tree


def test_a_slurm_run_gets_its_next_submission_but_not_its_environment(run):
    run.fact("job", JOB | {"slurm": {"job_id": "7"}, "environment": {"UCX_TLS": "private"}})
    run.status(0, 10.0, peak_bytes=900 * MIB, cpu_sec=9.0)
    html = render(run)
    assert re.search(r"<pre>\n#SBATCH --mem", html)
    assert "UCX_TLS" not in html


def test_a_monitors_file_gets_its_table(tmp_path):
    with h5py.File(tmp_path / "calc.hdf5", "w") as file:
        with hpcprof.Monitor("<solve>") as monitor:
            pass
        monitor.flush(file)
    assert main(["report", str(tmp_path / "calc.hdf5"), "--html", str(tmp_path / "p.html")]) == 0
    html = (tmp_path / "p.html").read_text()
    assert titles(html) == ["Operations"]
    assert "&lt;solve&gt;" in html


def test_the_page_replaces_the_text_and_an_older_page_but_not_json(tmp_path, capsys):
    command = ["report", str(full_run(tmp_path / "run")), "--html", str(tmp_path / "page")]
    assert main(command) == 0
    assert capsys.readouterr() == ("", f"hpcprof: wrote {tmp_path / 'page'}\n")
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["n_ranks"] == 4


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("run", "is a directory"),
        ("run/profile.h5", "exists and is not a page"),
        ("nowhere/page.html", "no such directory"),
    ],
)
def test_a_bad_target_is_refused_and_the_run_survives(tmp_path, capsys, target, cause):
    directory = full_run(tmp_path / "run")
    assert main(["report", str(directory), "--html", str(tmp_path / target)]) == 2
    assert cause in capsys.readouterr().err
    assert hpcprof.load(directory).state == "complete"


def test_a_killed_nodes_memory_does_not_seem_to_fall_at_the_end(tmp_path):
    run = SimulatedRun(tmp_path / "run", 2)
    for rank, n_ticks in enumerate((4, 3)):
        for tick in range(1, n_ticks + 1):
            point = s.Resource(tick, 90.0, 100 * tick * MIB, tick, s.NAN, -1, -1, s.NAN, -1)
            run.sheets[rank].put(tick, point)
        run.status(rank, n_ticks, start_unix_sec=1e9, peak_bytes=100 * n_ticks * MIB)
    run.cut()
    (view,) = data(page.render(hpcprof.load(run.directory)))["plots"]["memory-nodes"]
    assert view["data"][0]["y"] == [200, 400, 600, 700]

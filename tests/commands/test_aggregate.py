import csv
import json
import re
import sys
from xml.etree import ElementTree

import pytest

from hpcprof.commands import main
from tests.support.result_trees import phase, write_run, write_scaling

HOSTILE = "=1+1<b>[red]\x1b[2J\t&"


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_scaling(tmp_path / "results", {1: 1, 2: 1.25, 4: 2})


def aggregate(capsys, *words):
    status = main(["aggregate", *words])
    return status, *capsys.readouterr()


def read_tsv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_the_table(results, capsys):
    assert aggregate(capsys, "results") == (
        0,
        """\
       ---- train_rate ----  -- inference_rate --
ranks  published  sustained  published  sustained  speed-up  efficiency

cnn on gpu 1.10 nccl (speed-up by sustained train rate, over 1 rank)
    1    1,000.0    1,000.0    2,000.0    2,000.0      1.00        100%
    2    1,600.0    1,600.0    3,200.0    3,200.0      1.60         80%
    4    2,000.0    2,000.0    4,000.0    4,000.0      2.00         50%
  Scaling stops paying after 2 ranks: 4 are 1.25 times as fast.
""",
        "",
    )


def test_the_widest_table_fits_80_columns(results, capsys):
    arrays = phase("train", [3], 1e12) | phase("valid", [7], 6e7)
    arrays |= {"hpcprof_format": 1, "elapsed_sec": 1e6, "ended": 0}
    write_run(results / f"{'h' * 50}-{'v' * 50}-nccl-n1" / ("m" * 100), arrays)
    _, out, _ = aggregate(capsys, "results")
    assert "277h46m" in out
    assert max(map(len, out.splitlines())) <= 80


def test_tsv_and_json_hold_the_same_rows(results, capsys):
    write_run(results / "gpu-1.10-n1/gan", phase("train", [3]))
    _, out, _ = aggregate(capsys, "results", "--json", "-o", "rates.tsv")
    rows, written = json.loads(out), read_tsv("rates.tsv")
    assert [{k: "" if v is None else str(v) for k, v in row.items()} for row in rows] == written
    assert list(written[-1].items())[:7] == [
        ("train_rate", "333.3333333333333"),
        ("inference_rate", ""),
        ("ranks", "1"),
        ("hardware", "gpu"),
        ("version", "1.10"),
        ("backend", ""),
        ("model", "gan"),
    ]
    assert rows[-1]["version"] == "1.10"


@pytest.mark.parametrize("fault", ["missing", "truncated"])
def test_three_of_four_ranks(results, capsys, fault):
    path = results / "gpu-1.10-nccl-n4/cnn/summaries_3.npz"
    if fault == "missing":
        path.unlink()
        cause = "results/gpu-1.10-nccl-n4/cnn: no summary from rank 3 of 4"
    else:
        path.write_bytes(path.read_bytes()[:700])
        cause = "results/gpu-1.10-nccl-n4/cnn/summaries_3.npz: truncated"

    status, out, err = aggregate(capsys, "results", "--json")
    assert (status, [row["ranks"] for row in json.loads(out)]) == (2, [1, 2])
    assert err.startswith(f"hpcprof: {cause}")
    assert err.endswith("; pass --partial to sum the rest\n")

    status, out, err = aggregate(capsys, "results", "--partial", "-o", "rates.tsv")
    assert (status, cause in err, "partial, 3 of 4 ranks" in out) == (0, True, True)
    row = read_tsv("rates.tsv")[-1]
    assert (row["train_rate"], row["state"], row["speedup"]) == ("1500.0", "partial", "")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere"], "nowhere: no such directory"),
        (["empty"], "empty: no runs found"),
        (["results", "--plot", "x.png"], "x.png: a plot is HTML or SVG"),
        (["results", "-o", "no/x.tsv"], "no/x.tsv: no directory no"),
        (["results", "-o", "empty"], "empty: is a directory"),
        (["results", "--skip-epochs", "-1"], "--skip-epochs -1: must be 0 or more"),
    ],
)
def test_bad_usage_is_one_line(results, capsys, words, message):
    (results.parent / "empty").mkdir()
    status, out, err = aggregate(capsys, *words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(f"hpcprof: {message}")


def test_a_terminal_gets_a_progress_bar(results, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    _, out, err = aggregate(capsys, "results")
    assert ("Reading summaries" in err, "7/7" in err, "\x1b" in out) == (True, True, False)


def test_names_stay_text(results, capsys):
    write_scaling(results, {1: 1, 2: 1}, prefix="@gpu<i>-1-nccl", model=HOSTILE)
    shown = "=1+1<b>[red]\\x1b[2J\\t&"
    _, out, _ = aggregate(capsys, "results", "-o", "rates.tsv", "--plot", "plot.svg")
    assert f"{shown} on @gpu<i> 1 nccl" in out
    row = read_tsv("rates.tsv")[0]
    assert (row["model"], row["hardware"]) == (f"'{shown}", "'@gpu<i>")
    assert {shown, "@gpu<i> 1 nccl"} <= set(ElementTree.parse("plot.svg").getroot().itertext())


def test_the_svg_draws_efficiency_to_scale(results, capsys):
    aggregate(capsys, "results", "--plot", "plot.svg")
    panel = list(ElementTree.parse("plot.svg").iterfind("{*}g"))[2]
    assert "Efficiency, by sustained train rate" in panel.itertext()
    *_, ideal, measured = (
        [tuple(map(float, point.split(","))) for point in line.get("points").split()]
        for line in panel.iterfind("{*}polyline")
    )
    floor, full = float(panel.find("{*}rect").get("height")), ideal[0][1]
    heights = [(floor - y) / (floor - full) for _, y in measured]
    assert heights == pytest.approx([1, 0.8, 0.5], abs=0.001)
    assert measured[1][0] == (measured[0][0] + measured[2][0]) / 2  # 2 lies midway from 1 to 4


def test_the_page_holds_plotly_the_rates_and_the_ideal(results, capsys):
    write_scaling(results, {1: 1}, prefix="<i>-1-nccl", model="z<script>")
    aggregate(capsys, "results", "--plot", "plot.html")
    page = (results.parent / "plot.html").read_text()
    assert len(page) > 1e6
    assert not re.search("<script[^>]* src=", page)
    assert "<h2>z&lt;script&gt; " in page
    plots = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["plots"]
    rates, efficiency, second = (plots[name][0]["data"] for name in ("0-0", "0-2", "1-0"))
    assert [(trace["x"], trace["y"]) for trace in rates[:2] + efficiency[:2]] == [
        ([1, 4], [1000, 4000]),
        ([1, 2, 4], [1000, 1600, 2000]),
        ([1, 4], [100, 100]),
        ([1, 2, 4], [100, 80, 50]),
    ]
    assert second[2]["name"] == "&lt;i&gt; 1 nccl"

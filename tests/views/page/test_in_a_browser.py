"""The page in a real, offline Chromium: what it shows, and what a reader can do with it."""

import re
import shutil

import pytest

import hpcprof
from hpcprof.store import schema as s
from hpcprof.text import printable
from tests.support.browser import console, darkest_ranks, requests, resize
from tests.support.full_run import JOB, MIB, SEC, region
from tests.support.jobs import ROOT, program, run_job
from tests.support.requires import requires
from tests.support.simulated import SimulatedRun
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow
HOSTILE = "</script><b>[red]=1+1"
NAMES = (HOSTILE, "\x1b[31m<img src=x onerror=f()>", "<a href='x'>%{y}&lt;<br>")


def test_the_checks_notice_an_error_and_a_request(browser, tmp_path):
    page, picture = tmp_path / "bad.html", tmp_path / "missing.png"
    browser.path = None
    page.write_text(f"<img src='{picture.name}'><script>nothing()</script>")
    browser.driver.get(page.as_uri())
    assert "nothing is not defined" in " ".join(console(browser.driver))
    assert picture.as_uri() in requests(browser.driver)


def test_the_budget_and_findings_come_first_and_every_link_leads_to_its_section(browser, full):
    page = browser.open(full)
    assert page.texts("nav a") == [
        "Time budget",
        *("Findings", "Budget in detail"),
        *("Efficiency", "Timeline", "Call tree", "Flame graph", "Memory", "Rates"),
        *("MPI", "Hot spots", "Native code", "cProfile", "Regions, per entry", "Scalars", "Tasks"),
        *("GPUs", "Ranks", "hpcprof's own cost", "Job"),
    ]
    assert page.js("return [...document.links].every(a => document.querySelector(a.hash))")
    findings = hpcprof.load(full).findings
    assert findings
    for finding, text in zip(findings, page.texts("article"), strict=True):
        assert finding.message[1:] in text
        assert finding.advice in text
        assert "Evidence:" in text


def test_the_plots_hold_the_runs_figures(browser, full):
    page = browser.open(full)
    assert page.texts(".meters strong") == ["39%", "70%", "56%"]  # 3.5 / 9, 3.5 / 5 and 5 / 9
    balance = page.traces("balance")
    assert (balance["work"]["x"], balance["wait"]["x"]) == ([2, 3, 4, 5], [7, 6, 5, 4])
    assert page.view("timeline", "Waiting")["z"] == [[share] * 3 for share in (70, 60, 50, 40)]
    assert (
        page.view("timeline", "CPU")["z"] == page.view("timeline", "Memory")["z"] == [[90] * 3] * 4
    )
    assert page.view("timeline", "Working")["z"] == [[share] * 3 for share in (30, 40, 50, 60)]
    assert page.traces("sizes")["MPI_Send"]["y"] == [160]
    assert page.view("matrix", "Messages")["text"][3] == ["40", "", "", ""]
    assert page.view("matrix", "Bytes")["text"][0] == ["", "320 B", "", ""]
    ranks, nodes = page.traces("memory-ranks"), page.traces("memory-nodes")
    assert set(ranks["largest rank"]["y"]) == {90}
    assert set(ranks["estimate 80.0 MiB"]["y"]) == {80}
    assert nodes["RSS of its ranks, summed"]["y"] == pytest.approx([360 / 1024] * 3, rel=1e-4)
    assert set(nodes["limit 64.0 GiB"]["y"]) == {64}
    assert page.traces("phase-0")["the job"]["y"] == [500, 4000]
    page.click("[data-plot=phase-0] button", "a rank")
    assert page.traces("phase-0")["mean"]["y"] == [125, 1000]
    page.click("[data-plot=phase-0] button", "the job")
    assert page.column("mpi-pairs", "messages") == ["40"] * 4
    assert page.traces("key-0")["mean"]["y"] == [0.75, 0.25]


def test_axes_carry_units_and_hovering_gives_values(browser, full):
    page = browser.open(full)
    assert page.texts("#plot-timeline :is(.xtitle, .ytitle)") == ["elapsed time (s)", "rank"]
    assert page.texts("#plot-timeline .cbtitle") == ["Working (%)"]
    assert page.texts("#plot-memory-nodes .ytitle") == ["memory (GiB)"]
    assert page.hover("timeline", 5, 2) == "rank 2 at 5 sWorking: 50 %"
    assert page.hover("balance", 1, 3) == "rank 3 on node0000work 5.00 s, wait 4.00 s"
    assert page.hover("matrix", 2, 1) == "rank 1 to rank 2Bytes: 320 B"
    assert page.hover("sizes", 4, 80) == "MPI_Send160 of 8 B to under 16 B"
    assert "4,000" in page.hover("phase-0", 1, 500)


def test_the_flame_graph_splits_work_from_waiting_and_zooms(browser, full):
    page = browser.open(full)
    boxes = page.boxes("flame-regions")
    assert boxes["train"] == pytest.approx((1, 3.5 / 9), abs=0.005)
    assert boxes["load"] == pytest.approx((2.5 / 9, 1), abs=0.005)
    assert boxes["reduce"] == pytest.approx((5.5 / 9, 0), abs=0.005)
    assert page.boxes("flame-stacks")["reduce (train.py:20)"] == pytest.approx(
        (5.5 / 9, 0), abs=0.005
    )

    page.click("#flame-regions button", "load")
    zoomed = page.boxes("flame-regions")
    assert list(zoomed) == ["all regions", "train", "load"]
    assert zoomed["load"][0] == 1
    box = page.js(
        "return document.querySelector('#flame-regions .flame :last-child').getClientRects()[0]"
    )
    page.move_mouse(box["x"] + 20, box["y"] + 5)
    assert page.texts("#tip") == ["load\n2.50 s a rank, 28% of all regions\nwork 2.50 s, wait 0 s"]
    page.click("#flame-regions button", "all regions")
    assert page.boxes("flame-regions") == boxes


def test_a_tree_sorts_its_siblings_by_figure_not_by_wording(browser, full):
    page = browser.open(full)
    assert page.column("call-tree", "region") == ["train", "reduce", "load"]
    page.click("#table-call-tree th button", "work")
    assert page.column("call-tree", "region") == ["train", "load", "reduce"]
    page.click("#table-call-tree th button", "work")
    assert page.column("call-tree", "region") == ["train", "reduce", "load"]
    page.click("#table-mpi-sites th button", "mean")
    assert page.column("mpi-sites", "mean") == ["4.50 s", "750 ms", "250 ms"]
    page.click("#table-mpi-sites th button", "site")
    assert page.column("mpi-sites", "site") == ["halo (a.c:20)", "halo (a.c:21)", "load (a.c:7)"]


def test_the_page_fits_a_narrow_window(browser, full):
    page = browser.open(full)
    resize(page.driver, 480, 768)
    try:
        fits = "return document.documentElement.scrollWidth <= innerWidth"
        assert wait_until(lambda: page.js(fits), 20)
    finally:
        resize(page.driver, 1366, 768)


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Of 600 ranks, killed long ago, 7 never reported, 296 is idle and 301 is slow."""
    run = SimulatedRun(tmp_path_factory.mktemp("page") / "many", 600)
    run.host = lambda rank: f"{HOSTILE}{rank // 64}"
    run.fact("job", JOB)
    for rank, sheet in enumerate(run.sheets):
        waiting = {296: 0.9, 301: 0.02}.get(rank, 0.4 + rank / 1e5)
        for i, at in enumerate((25.0, 50.0, 75.0, 100.0)):
            sheet.put(i, s.Resource(at, 99.0, MIB, at, waiting * at, -1, -1, at / 2, 3 * MIB))
        sheet.put(0, region("solve", -1, 100.0, 100 * waiting, open_ns=100 * SEC))
        sheet.put(0, s.MpiStatus(rank, 600, SEC, 0, 100 * SEC, int(100 * waiting * SEC), 1))
        sheet.put(0, s.MpiPeer((rank + 16) % 600, 1, 128))
        used = {"wait_sec": 100 * waiting, "cpu_sec": 100.0, "peak_bytes": -1 if rank < 5 else rank}
        run.status(rank, 100.0, start_unix_sec=1e9, **used)
    run.cut(rank for rank in range(600) if rank != 7)
    return run.directory


def test_one_straggler_shows_among_binned_ranks(browser, many):
    page = browser.open(many)
    first, last, contrast = darkest_ranks(page.driver, "timeline")
    assert first <= 301 <= last < first + 12
    assert contrast > 3
    assert page.hover("timeline", 60, 299.5) == "rank 301 at 62.5 sWorking: 98 %"
    assert page.texts("#plot-timeline .annotation-text") == ["straggler: rank 301"]
    page.view("timeline", "lowest of 8 ranks")
    assert page.hover("timeline", 60, 299.5) == "rank 296 at 62.5 sWorking: 10 %"
    assert page.view("timeline", "GPU")["z"] == [[50] * 4] * 75
    assert page.view("timeline", "GPU memory")["z"] == [[3] * 4] * 75
    assert page.hover("balance", 299.5, 50).startswith(f"rank 301 on {HOSTILE}4, the busiest")
    assert page.hover("matrix", 19.5, 3.5) == "ranks 0-7 to ranks 16-23Bytes: 896 B"


def test_a_killed_partial_run_says_so_at_the_top(browser, many):
    page = browser.open(many)
    assert page.texts(".state") == ["killed (unknown) after 1m40s, partial"]
    assert "nothing from rank 7" in " ".join(page.texts("header .alert"))
    assert "in solve" in page.texts("#where-the-ranks-were li")[0]
    assert page.texts("#plot-memory-nodes .legendtext")[0].startswith(HOSTILE)


def test_sorting_reaches_folded_rows_and_puts_the_unobserved_last(browser, many):
    page = browser.open(many)
    assert page.column("ranks", "rank", "tr:not(.folded)")[:2] == ["301", "0"]
    page.click("#table-ranks th button", "peak")
    shown = page.column("ranks", "rank", "tr:not(.folded)")
    assert shown == [str(rank) for rank in range(599, 591, -1)]
    page.click("#table-ranks th button", "peak")
    peaks = page.column("ranks", "peak")
    assert (peaks[0], peaks[-1]) == ("5 B", "not observed")

    n_visible = "return [...document.querySelectorAll('#table-ranks td:first-child')]"
    n_visible += ".filter(cell => cell.offsetHeight).length"
    assert page.js(n_visible) == 8
    page.click("#table-ranks .more", f"Show all {len(peaks)} rows")
    assert page.js(n_visible) == len(peaks)


def test_names_from_a_real_job_stay_text(browser, tmp_path):
    command = ["hpcprof", "run", "-o", tmp_path / "run", "--label", f"model={HOSTILE}"]
    env = {"HPCPROF_ABORT_ON_EXCEPTION": "off"}  # else rank 0 is killed, and lacks its last tick
    run_job([*command, program("hostile_names.py"), *NAMES], launcher="mpiexec", ranks=2, env=env)
    page, shown = browser.open(tmp_path / "run"), [printable(name) for name in NAMES]

    assert page.js("return document.querySelectorAll('b, img, br, svg a').length") == 0
    assert page.js("return document.querySelectorAll('script:not([type])').length") == 5
    assert "\x1b" not in page.js("return document.body.innerText")
    assert set(page.column("call-tree", "region")) == set(shown)
    assert set(page.texts("#flame-regions button")) >= set(shown)
    assert page.column("rates", "phase") == page.column("scalars", "key") == shown
    assert page.texts("#scalars h3") == shown
    labels = page.texts("#scalars .ytitle")
    assert (labels[0], labels[2]) == (shown[0], shown[2])
    assert f"ValueError: {HOSTILE}" in page.texts("#traceback pre")[0]
    assert f"model={HOSTILE}" in page.texts("header .note")[0]
    logged = hpcprof.load(tmp_path / "run").scalars.query("key == @HOSTILE")
    assert page.traces("key-0")["mean"]["y"] == logged.groupby("index")["value"].mean().tolist()


def test_lammps_gets_its_mpi_figures_and_no_empty_section(browser, tmp_path):
    requires("lmp")
    melt = ["lmp", "-in", "/usr/share/lammps/examples/melt/in.melt", "-log", "none"]
    command = ["hpcprof", "run", "-o", tmp_path / "melt", *melt]
    run_job(command, launcher="mpirun", ranks=2, check=True)
    page, run = browser.open(tmp_path / "melt"), hpcprof.load(tmp_path / "melt")

    # These depend on where samples fell.
    by_chance = {"MPI callers", "Limits that were hit", "Waiting", "What ranks were doing"}
    assert [title for title in page.texts("nav a") if title not in by_chance] == [
        "Time budget",
        *("Findings", "Budget in detail"),
        *("Efficiency", "Timeline", "Flame graph", "Memory", "MPI", "Files"),
        *("Native code", "Threads", "Ranks", "hpcprof's own cost", "Job"),
    ]
    counts = run.mpi.groupby("call")["counts"].sum()
    calls = zip(page.column("mpi-calls", "call"), page.column("mpi-calls", "calls"), strict=True)
    assert dict(calls) == {call: f"{n:,}" for call, n in counts.items()}
    assert sum(page.traces("sizes")["MPI_Send"]["y"]) == counts["MPI_Send"]
    sent = run.mpi_peers.set_index(["rank", "peer"])["messages"]
    assert page.view("matrix", "Messages")["text"][0][1] == f"{sent[0, 1]:,}"
    sizes = page.traces("file-sizes")["reads"]["y"]
    files = run.files.loc[run.files["kind"] != "group", "path"]
    assert sum(sizes) == run.file_sizes["reads"][run.file_sizes["path"].isin(files)].sum() > 0
    assert any(re.search(r"CommBrick::\w+_comm", site) for site in page.column("mpi-sites", "site"))


def test_the_budget_is_drawn_over_time_and_leads_to_its_evidence(browser, tmp_path):
    path = tmp_path / "budgeted.h5"
    shutil.copy(ROOT / "tests/analysis/budget/recorded/budgeted.h5", path)
    page, rows = browser.open(path), hpcprof.load(path).budget_over_time
    sec = rows.pivot_table("time_sec", "start_sec", "category", "sum", fill_value=0)
    for category in ("compute", "gc", "idle"):
        shares = list(100 * sec[category] / sec.sum(axis=1))
        drawn = page.traces("budget-over-time")[category]["y"]
        assert drawn[:-1] == pytest.approx(shares, abs=0.1)
    assert any("nap (budgeted.py:" in text for text in page.texts("#time-budget .place"))
    for category, target in (("io", "files"), ("wait", "waiting"), ("gc", "table-budget-places")):
        page.click("#time-budget li a", category)
        assert page.js("return document.querySelector(':target').id") == target

"""The page of a wide, failed run: true figures, and a reader who looks for one rank in it."""

import base64
import re
import subprocess

import numpy as np
import pytest
from selenium.webdriver import Keys

import hpcprof
from hpcprof.commands import main
from hpcprof.store import schema as s
from hpcprof.text import format_seconds
from hpcprof.views.model import Part, Section, Shares, Text
from hpcprof.views.page.document import document
from tests.support.browser import LAPTOP, resize
from tests.support.firefox import firefox
from tests.support.full_run import MIB, region
from tests.support.requires import requires
from tests.support.result_trees import write_scaling
from tests.support.shaped import shaped_run, working
from tests.support.waiting import wait_until
from tests.support.wide_run import FAILED, LOGGED, SLOW, waiting, wide_run

pytestmark = pytest.mark.slow
# Of all texts in plots, the pairs that cover each other.
_OVERPRINTED = """
const texts = [...document.querySelectorAll(".plot text")].filter(text => text.textContent.trim());
const boxes = texts.map(text => [text.textContent, text.getBoundingClientRect()]);
const cover = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4;
return boxes.flatMap(([one, a], i) =>
    boxes.slice(0, i).filter(([, b]) => cover(a, b)).map(([other]) => [one, other]));
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return hpcprof.load(wide_run(tmp_path_factory.mktemp("page") / "wide"))


@pytest.fixture
def page(browser, run):
    yield browser.open(run.directory)
    browser.pick("")


def tip(page, flame, name):
    """What the keyboard's focus on a box tells."""
    box = f"#{flame} [aria-label^='{name}:']"
    page.js("document.querySelector(arguments[0]).scrollIntoView({block: 'center'})", box)
    page.press(box, Keys.SHIFT)
    return page.texts("#tip")[0]


def test_a_thinned_series_is_drawn_at_its_true_mean_in_its_true_band(page, run):
    assert run.scalars.query("key == 'noise'")["value"].mean() > 2.5  # only extremes are stored
    traces = page.traces("key-0")
    stretches = np.split(LOGGED["noise"], range(512, 100_000, 512))
    for name, figure in (("min", np.min), ("max", np.max)):
        assert traces[name]["y"] == pytest.approx(list(map(figure, stretches)), rel=1e-5)
    assert traces["mean"]["y"] == pytest.approx(list(map(np.mean, stretches)), abs=0.1)
    drawn = np.average(traces["mean"]["y"], weights=list(map(len, stretches)))
    assert drawn == pytest.approx(run.scalar_summary["mean"][0], rel=1e-4)


def test_a_small_change_of_a_large_value_shows(page, run):
    energy = run.scalars.query("key == 'energy'")["value"].tolist()
    assert page.traces("key-1")["mean"]["y"] == pytest.approx(energy, abs=1e-6)
    ticks = page.texts("#plot-key-1 .ytick text")
    assert len(set(ticks)) == len(ticks) > 2
    assert (page.column("scalars", "min")[1], page.column("scalars", "max")[1]) == (
        "-123,456",
        "-123,455.6",
    )


def test_the_top_says_what_failed_and_when_the_loss_became_nan(page):
    cause, loss = page.texts("header .alert")
    assert "rank 5 raised ValueError: shapes differ: expected (3, 4) got (4, 3)" in cause
    assert "loss became NaN on rank 0 at index 30, after 1m08s; 10 values not finite" in loss
    assert page.column("scalars", "last")[2] == "NaN"
    page.pick(str(FAILED))
    assert page.visible("ranks", "end") == ["raised ValueError"]


def test_a_steady_rise_of_memory_is_a_straight_line(page, run):
    points = run.resources.query("rank == 0")
    for plot, name, scale in (("ranks", "largest rank", 1), ("nodes", "node0000", 64 / 1024)):
        curve = page.traces(f"memory-{plot}")[name]
        true = np.interp(curve["x"], points["elapsed_sec"], points["rss_bytes"] / MIB)
        assert curve["y"] == pytest.approx(true * scale, rel=1e-4)


def test_the_budget_over_time_is_drawn_at_its_true_shares(page, run):
    rows, traces = run.budget_over_time, page.traces("budget-over-time")
    sec = rows.pivot_table("time_sec", "start_sec", "category", "sum", fill_value=0.0)
    shares = 100 * sec.div(sec.sum(axis=1), axis=0)
    assert set(traces) == set(shares.columns[shares.max() >= 0.1]) > {"startup", "compute"}
    for category, trace in traces.items():
        true = shares[category].tolist()
        assert trace["x"] == pytest.approx([*sec.index, rows["end_sec"].max()], rel=1e-3)
        assert trace["y"] == pytest.approx([*true, true[-1]], abs=0.06)
    assert np.ptp(traces["compute"]["y"]) > 1  # so a shift in time would show
    last = "document.getElementById('plot-budget-over-time').calcdata.at(-1)"
    tops = page.js(f"return {last}.map(point => point.y)")
    assert tops == pytest.approx([100] * (len(sec) + 1), abs=0.3)  # the parts are stacked


def test_the_jobs_rate_is_set_by_its_slowest_rank(page, run):
    epochs = run.epochs.groupby("epoch")
    rates = (epochs["samples"].sum() / epochs["time_sec"].max()).tolist()
    assert rates[:2] == [30_000, 15_000]
    assert page.traces("phase-0")["the job"]["y"] == [*rates[:2], None]  # one rank never got there


@pytest.mark.parametrize(
    ("text", "ranks"),
    [("301", [301]), ("rank 599", [599]), ("node0008", range(512, 576)), ("7, 2-3", [2, 3, 7])],
)
def test_any_rank_is_reached_by_number_or_host(page, run, text, ranks):
    page.pick(text)
    trace = page.view("timeline", "Waiting")
    assert trace["y"] == list(map(str, ranks))
    true = [[100 * waiting(rank)] * len(trace["z"][0]) for rank in ranks]
    np.testing.assert_allclose(trace["z"], true, atol=0.25)
    own = run.ranks.set_index("rank")["wait_sec"]
    rows = zip(page.visible("ranks", "rank"), page.visible("ranks", "wait"), strict=True)
    assert dict(rows) == {str(rank): format_seconds(own[rank]) for rank in ranks}
    for table, column in (("mpi-pairs", "messages"), ("rank-calls", "calls")):
        assert sorted(map(int, page.visible(table, column))) == [rank + 1 for rank in ranks]
    page.click("#picker button", "Show all ranks")
    assert (len(page.visible("ranks", "rank")), page.visible("rank-calls", "calls")) == (8, [])
    assert len(page.view("timeline", "Working")["z"]) == 75


def test_what_any_rank_was_doing_is_drawn(page, run):
    def state_at(rank, at):
        rows = run.timeline.query("rank == @rank and start_sec <= @at < end_sec")
        return next(iter(rows["state"]), None)

    ranks = list(map(int, page.texts("#plot-states .ytick text")))
    assert 555 not in ranks
    for state, bars in page.traces("states").items():
        for y, start, length in list(zip(bars["y"], bars["base"], bars["x"], strict=True))[:10]:
            assert state_at(ranks[y], start + length / 2) == state
    page.pick("555")
    trace = page.traces("states")[None]
    columns = range(0, len(trace["z"][0]), 16)
    drawn = [None if trace["z"][0][i] is None else trace["text"][0][i] for i in columns]
    assert drawn == [state_at(555, trace["x0"] + i * trace["dx"]) for i in columns]
    assert len(set(drawn) - {None}) > 1


def test_the_keyboard_reads_a_plots_values(page):
    page.pick(str(SLOW))
    page.view("timeline", "Waiting")
    page.press("#plot-timeline", Keys.SHIFT, Keys.RIGHT)
    (label,) = wait_until(lambda: page.texts("#plot-timeline .hoverlayer text"))
    assert re.fullmatch(r"rank 301 at 5[\d.]+ sWaiting: 2 %", label)
    page.view("timeline", "Working")


def test_a_wrong_pick_says_what_there_is_and_changes_nothing(page):
    page.pick("600")
    assert page.texts("#picker output") == ['No rank or host "600". Ranks go from 0 to 599.']
    assert len(page.visible("ranks", "rank")) == 8


def test_a_zoom_holds_on_every_time_axis_and_layer(page):
    whole = page.range("memory-ranks")
    page.drag("timeline", (20, 100), (60, 400))
    across, down = page.range("timeline"), page.range("timeline", "yaxis")
    assert (across, down) == (pytest.approx([20, 60], abs=1), pytest.approx([400, 100], abs=5))
    page.view("timeline", "CPU")
    assert (page.range("timeline"), page.range("timeline", "yaxis")) == (across, down)
    assert (
        page.range("memory-ranks") == page.range("memory-nodes") == page.range("states") == across
    )
    page.press("#plot-memory-ranks", "+", Keys.RIGHT)
    assert page.range("timeline") == pytest.approx([35, 55], abs=1)
    page.press("#plot-timeline", Keys.ESCAPE)
    assert (page.range("timeline"), page.range("memory-ranks")) == ([0, 100], whole)


def test_the_flame_graph_gives_the_call_trees_time_for_one_ranks_region(page):
    tree = dict(zip(*(page.column("call-tree", key) for key in ("region", "mean")), strict=True))
    assert tree["tidy [100]"] == "6.00 s"
    assert "6.00 s a rank, on the 100 ranks that entered it" in tip(page, "flame-regions", "tidy")
    page.pick(str(SLOW))
    assert tree["save [1]"] == "3.00 s"
    assert "3.00 s a rank" in tip(page, "flame-regions", "save")


def test_the_flame_graph_searches_inverts_and_gives_lines(page, run):
    functions = run.hot_functions.set_index("function")
    share = functions["self_sec"] / functions["self_sec"].sum()
    page.fill("#flame-stacks input", "NORM")
    norm = f"{format_seconds(functions['time_sec']['norm'] / 600)}, {share['norm']:.0%}"
    assert page.texts("#flame-stacks output") == [f"Matches: {norm}"]
    assert page.texts("#flame-stacks .match") == ["norm (b.py:5)"] * 2
    page.fill("#flame-stacks input", "")
    assert tip(page, "flame-stacks", "smooth").endswith("line 11: 13.1 s\nline 12: 2.00 s")

    page.click("#flame-stacks .tabs button", "Callers")
    assert page.boxes("flame-stacks")["norm"][0] == pytest.approx(share["norm"], abs=0.003)
    page.press("#flame-stacks [aria-label^='norm:']", Keys.ENTER)
    callers = page.boxes("flame-stacks")
    assert callers["smooth"][0] == pytest.approx(1800 / functions["self_sec"]["norm"], abs=0.003)
    page.press(None, Keys.DOWN)
    assert page.js("return document.activeElement.textContent") == "main"
    page.click("#flame-stacks .tabs button", "Callees")


def test_a_finding_leads_to_its_evidence_and_its_rank_beside_the_rest(page):
    page.click("article a", "Timeline")
    top, bar = (
        page.js(f"return document.querySelector('{selector}').getBoundingClientRect()")
        for selector in ("#timeline", "nav")
    )
    assert bar["bottom"] <= top["top"] < bar["bottom"] + 40
    page.click("article button", f"Pick rank {SLOW}")
    assert page.texts("#flame-stacks h4") == [
        "rank 301 on node0004: 1m40s",
        "the other 599 ranks: 1m40s",
    ]
    own, rest = (page.boxes("flame-stacks", side) for side in (0, 1))
    assert (own["smooth"][0], rest["smooth"][0]) == pytest.approx((0.45, 0.15), abs=0.004)
    assert page.visible("rank-regions", "region") == ["solve", "save", "solve/halo"]


def test_the_call_tree_folds_and_filters(page):
    def shown():
        return page.visible("call-tree", "region")

    page.click("#table-call-tree button", "Collapse all")
    assert shown() == ["solve", "tidy [100]", "save [1]"]
    page.fill("#table-call-tree input", "hal")
    assert shown() == ["solve", "halo"]
    page.fill("#table-call-tree input", "")
    page.press("#table-call-tree .toggle", Keys.SPACE)
    assert shown() == ["solve", "halo", "tidy [100]", "save [1]"]
    page.press(None, Keys.SPACE)
    assert shown() == ["solve", "tidy [100]", "save [1]"]
    page.click("#table-call-tree button", "Expand all")
    assert len(shown()) == 4


def test_a_long_tables_header_stays(page):
    page.click("#table-ranks .more", "Show all 512 rows")
    script = """
        const rows = document.querySelector("#table-ranks .rows");
        rows.scrollTop = 3000;
        const top = (it) => it.getBoundingClientRect().top;
        return [rows.scrollTop, top(rows.querySelector("th")) - top(rows)];
    """
    assert page.js(script) == pytest.approx([3000, 0], abs=1)
    page.click("#table-ranks .more", "Show fewer")


def test_tab_reaches_each_kind_of_control_with_a_visible_focus(page):
    script = """
        const it = document.activeElement;
        const box = it.closest("nav, .shares, figure, .table, .flames, article");
        return [box && (box.classList[0] ?? box.localName), getComputedStyle(it).outlineStyle];
    """
    page.press("nav a", Keys.SHIFT)
    seen = set()
    while "flames" not in seen:
        page.press(None, Keys.TAB)
        kind, outline = page.js(script)
        assert outline == "solid"
        seen.add(kind)
    assert seen == {"nav", "shares", "article", "figure", "table", "flames"}


def test_the_dark_theme_follows_the_system_in_text_and_plots(page):
    script = """
        const style = (selector) => getComputedStyle(document.querySelector(selector));
        return [style("body").backgroundColor, style("body").color, style(".xtick text").fill];
    """
    found = {}
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        found[scheme] = [int(re.search(r"\d+", colour)[0]) > 128 for colour in page.js(script)]
    assert found == {"dark": [False, True, True], "light": [True, False, False]}


def test_a_long_table_has_all_its_rows_on_paper(page):
    page.load(page.path).js("dispatchEvent(new Event('beforeprint'))")
    page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    try:
        assert len(page.visible("ranks", "rank")) == 512
    finally:
        page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {})


def test_a_pdf_has_every_column_and_row_and_whole_plots(browser, full, tmp_path):
    requires("pdftotext")
    page, pdf = browser.open(full), tmp_path / "page.pdf"
    printed = page.driver.execute_cdp_cmd("Page.printToPDF", {"paperWidth": 8.27})
    pdf.write_bytes(base64.b64decode(printed["data"]))
    command = ["pdftotext", "-raw", pdf, "-"]
    text = "".join(subprocess.run(command, capture_output=True, text=True).stdout.split())
    script = """return [...document.querySelectorAll("tr")]
        .filter(row => !row.closest(".if-picked"))
        .map(row => [...row.querySelectorAll(":scope > :not(.bar)")].map(c => c.textContent))"""
    rows = ["".join("".join(cells).split()) for cells in page.js(script)]
    assert len(rows) > 40
    assert [row for row in rows if row not in text] == []
    assert "Working(%)" in text  # at the right edge of the widest plot


def test_firefox_draws_the_same_with_no_error_and_no_request(page, run, tmp_path):
    drawn = "[...document.querySelectorAll('.plot')].map(p => p.data.map(t => t.z ?? t.y))"
    named = "[...document.querySelectorAll('.flame button, td')].map(it => it.textContent).sort()"
    page.load(page.path).pick("node0004")
    (tmp_path / "bad.html").write_text("<script>nothing()</script>")
    with firefox(tmp_path / "profile") as fox:
        fox.open(page.path)
        fox.settle()
        fox.js("(picker.elements.ranks.value = 'node0004', picker.requestSubmit())")
        fox.settle()
        assert (fox.console, fox.requests) == ([], [])
        assert [fox.js(drawn), fox.js(named)] == page.js(f"return [{drawn}, {named}]")
        fox.open(tmp_path / "bad.html")
        assert wait_until(lambda: fox.js("1") and fox.console)


def test_a_part_of_a_bar_has_its_width_and_leads_to_its_evidence(browser, tmp_path):
    parts = [Part("compute", 0.75), Part("io", 0.25, evidence=("absent", "Files"))]
    sections = [Section("Time", [Shares(parts)]), Section("Files", [Text("here")])]
    (tmp_path / "bar.html").write_text(document("bar", sections))
    page = browser.load(tmp_path / "bar.html")
    script = "return [...document.querySelectorAll('.stack a')]"
    script += ".map(a => [a.innerText, a.offsetWidth / a.parentElement.offsetWidth])"
    assert dict(page.js(script)) == pytest.approx({"compute 75%": 0.75, "io 25%": 0.25}, abs=0.002)
    page.click(".stack a", "fio 25%")
    assert page.js("return document.querySelector(':target').id") == "files"


def test_compare_draws_what_grew_what_came_and_what_went(browser, tmp_path):
    def with_regions(name, **times):
        def more(sheet):
            for i, (region_name, time_sec) in enumerate(times.items()):
                sheet.put(i, region(region_name, -1, time_sec))
                sheet.put(i, s.Stack(-1, region_name, f"/{name}/a.py", i + 1, time_sec, 0.0))

        return str(shaped_run(tmp_path / name, working(1, 1), sum(times.values()), more=more))

    a, b = with_regions("a", solve=30, read=20), with_regions("b", solve=75, write=25)
    assert main(["compare", a, b, "--html", str(tmp_path / "c.html"), "--fail-above", "5"]) == 1
    page = browser.load(tmp_path / "c.html")
    assert "B took 100.0% longer" in page.texts("#runs")[0]
    assert page.texts("#time-budgets h3") == ["A: 50.0 s", "B: 1m40s"]
    widths = page.js("return [...document.querySelectorAll('.stack')].map(it => it.offsetWidth)")
    assert widths[0] / widths[1] == pytest.approx(0.5, abs=0.005)
    assert "FAILED" in page.texts("#check")[0]
    assert page.texts("#time-budgets h3") == ["A: 50.0 s", "B: 1m40s"]
    widths = "return [...document.querySelectorAll('#time-budgets .stack')].map(e => e.style.width)"
    assert page.js(widths) == ["50%", "100%"]
    for flame, root in (("flame-regions", "all regions"), ("flame-stacks", "all samples")):
        before, after = ({k: v[0] for k, v in page.boxes(flame, side).items()} for side in (0, 1))
        expected = {f"{root} +50.0 s": 0.5, "solve +45.0 s": 0.3, "read -20.0 s": 0.2}
        assert before == pytest.approx(expected, abs=0.004)
        expected = {f"{root} +50.0 s": 1, "solve +45.0 s": 0.75, "write +25.0 s": 0.25}
        assert after == pytest.approx(expected, abs=0.004)
    assert tip(page, "flame-regions", "read") == "read\nA 20.0 s, B 0 s a rank\n-20.0 s, gone"


def test_the_scaling_page_has_its_figures_and_overprints_nothing_at_480_px(browser, tmp_path):
    write_scaling(tmp_path / "all", {1: 1, 2: 1.25, 4: 2})
    write_scaling(tmp_path / "all", {1: 2, 4: 2}, prefix="cpu-1.10-gloo")
    assert main(["aggregate", str(tmp_path / "all"), "--plot", str(tmp_path / "s.html")]) == 0
    resize(browser.driver, 480, 800)
    try:
        page = browser.load(tmp_path / "s.html")
        assert page.js(_OVERPRINTED) == []
        assert page.js("return document.documentElement.scrollWidth <= innerWidth")
    finally:
        resize(browser.driver, *LAPTOP)
    assert page.traces("0-0")["gpu 1.10 nccl"]["y"] == [1000, 1600, 2000]
    assert page.column("scaling-0", "efficiency") == ["100%", "100%", "100%", "80%", "50%"]

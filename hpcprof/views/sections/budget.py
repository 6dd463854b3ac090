"""Where the ranks' time went: one bar, the places in each large part, and the parts over time."""

import numpy as np

from hpcprof.analysis.budget.categories import CATEGORIES, COMPUTE
from hpcprof.analysis.budget.over_time import over_time
from hpcprof.analysis.budget.places import ELSEWHERE, places_of
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.charts.legend import LOOKS
from hpcprof.views.charts.parts import axis, numbers, time_unit
from hpcprof.views.figures import percent, plural, rank, rows_of, seconds
from hpcprof.views.model import (
    BRIEF,
    FULL,
    GLANCE,
    PAGE,
    Block,
    Column,
    Detail,
    Part,
    Plot,
    Section,
    Shares,
    Table,
    Text,
    View,
)
from hpcprof.views.sections import EVERYWHERE, section

TITLE = "Time budget"
# By category, where the page shows more of it.
EVIDENCE = {
    "startup": ("budget-places",),
    "compute": ("Hot spots", "Native code", "Flame graph"),
    "wait": ("Waiting",),
    "transfer": ("MPI call sites", "MPI", "Collectives"),
    "io": ("Files",),
    "data-loading": ("Steps",),
    "queued": ("Threads", "Ranks"),
}
_LEAST_SHARE = 0.005  # a smaller part is left out of the short views
_LARGE_SHARE = 0.1  # such a part is shown with its places
_LEAST_OF_PART = 0.1
_MOST_PLACES = 3


@section(
    35,
    ("budget_summary", "budget_places"),
    by_rank=("time_budget",),
    csv_only=("budget_over_time",),
    shown=EVERYWHERE,
    is_slow=True,
)
def budget(run: RunAnalysis, detail: Detail) -> Section | None:
    if run.budget_summary.empty:
        return None
    blocks: list[Block] = [bar(run, detail)]
    if detail is GLANCE:
        blocks += _at_a_glance(run)
    about = "time per rank" if run.n_ranks > 1 else ""
    if (hours := run.core_hours or 0.0) >= 0.1:
        about = f"{hours:,.{0 if hours >= 10 else 1}f} core-hours; {about}".removesuffix("; ")
    return Section(TITLE, blocks, about)


@section(45, shown=(FULL, PAGE))
def budget_in_detail(run: RunAnalysis, detail: Detail) -> Section | None:
    """Apart from the bar, so that the findings stay on the first screen."""
    if run.budget_summary.empty:
        return None
    blocks = [*(_over_time(run) if detail is PAGE else []), _places(run)]
    if len(run.ranks) > 1:
        blocks.append(Section("Over the ranks", _by_rank(run)))
    return Section("Budget in detail", blocks, "time per rank")


def bar(run: RunAnalysis, detail: Detail, label: str = "", length: float = 1.0) -> Shares:
    least = _LEAST_SHARE if detail <= BRIEF else _LEAST_SHARE / 10
    parts = [
        Part(
            row.category,
            row.share,
            seconds(row.mean_sec),
            evidence=(*EVIDENCE.get(row.category, ()), "budget-places"),
            places=_top_places(run, row.category) if _is_opened(row.share, detail) else (),
        )
        for row in rows_of(run.budget_summary)
        if row.share >= least
    ]
    return Shares(parts, label, length)


def _at_a_glance(run: RunAnalysis) -> list[Block]:
    """The first place of the two largest parts."""
    largest = run.budget_summary.nlargest(2, "share").query(f"share >= {_LARGE_SHARE}")
    return [
        Text(f"{category}: {percent(share)} {place}", "note", 1)
        for category in largest["category"]
        for place, share in _top_places(run, category)[:1]
    ]


def _is_opened(share: float, detail: Detail) -> bool:
    return share >= _LARGE_SHARE and detail is not GLANCE


def _top_places(run: RunAnalysis, category: str) -> list[tuple[str, float]]:
    """Each with its share of the whole bar."""
    places = places_of(run.records, CATEGORIES.index(category))
    all_sec = run.budget_summary["time_sec"].sum()
    named = [(place, sec) for place, sec in places.items() if place != ELSEWHERE][:_MOST_PLACES]
    least_sec = max(_LEAST_OF_PART * sum(places.values()), 0.03 * all_sec)
    return [(p, sec / all_sec) for i, (p, sec) in enumerate(named) if not i or sec >= least_sec]


def _places(run: RunAnalysis) -> Table:
    frame = run.budget_places[run.budget_places["share"] >= _LEAST_SHARE / 2]
    frame = frame.assign(mean_sec=frame["time_sec"] / len(run.ranks))
    columns = [Column("category", "category"), Column("place", "place")]
    columns += [Column("share", "share", percent), Column("time", "mean_sec", seconds)]
    return Table("budget-places", frame, columns, "place", weight="share")


def _by_rank(run: RunAnalysis) -> list[Block]:
    summary = run.budget_summary[run.budget_summary["share"] >= _LEAST_SHARE / 10]
    columns = [Column("category", "category")]
    columns += [Column(name, f"{name}_sec", seconds) for name in ("mean", "min", "max")]
    return [Table("budget-spread", summary, [*columns, Column("rank", "max_rank", rank)])]


def _over_time(run: RunAnalysis) -> list[Block]:
    found = over_time(run.records)
    sec, edges = found.sec.sum(axis=0), found.edges_sec
    if len(sec) < 2:
        return []
    shares = 100 * sec / np.maximum(sec.sum(axis=1, keepdims=True), 1e-12)
    unit, unit_sec = time_unit(edges[-1])
    traces = [
        {
            "type": "scatter",
            "name": CATEGORIES[i],
            "x": numbers(edges / unit_sec),
            "y": numbers(np.append(shares[:, i], shares[-1, i]), 3),
            "stackgroup": "all",
            "mode": "lines",
            "line": {"shape": "hv", "width": 0},
            "fillcolor": LOOKS[CATEGORIES[i]].colour,
            "hovertemplate": f"{CATEGORIES[i]} %{{y:.0f}}%<extra></extra>",
        }
        for i in sorted(range(len(CATEGORIES)), key=lambda i: i != COMPUTE)
        if shares[:, i].max() >= 0.1
    ]
    layout = {
        "xaxis": axis(f"elapsed time ({unit})", showgrid=False, range=[0, edges[-1] / unit_sec]),
        "yaxis": axis("share of the time (%)", range=[0, 100]),
        "hovermode": "x",
        "showlegend": True,
    }
    about = f"Each step is the mean over {seconds(edges[1])} and {plural(len(run.ranks), 'rank')}."
    return [Plot("budget-over-time", "Over time", [View(traces, layout, note=about)], 240)]

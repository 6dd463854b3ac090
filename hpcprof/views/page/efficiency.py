"""The efficiencies, and each rank's work and waiting."""

from typing import Any

import numpy as np

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views import report_summary
from hpcprof.views.figures import percent, seconds
from hpcprof.views.page.binning import bin_label, extremes, ranks_per_bin
from hpcprof.views.page.blocks import Figure, Figures, Plot, Plots, Section, Text, View
from hpcprof.views.page.charts import WAIT, WORK, axis, numbers, time_unit, whole_ticks
from hpcprof.views.page.wording import paragraphs, sentence
from hpcprof.views.plotting import plain

ACCEPTABLE = 0.8  # as the POP centre has it
_MOST_LYING_BARS = 8


def efficiency(run: RunAnalysis) -> Section | None:
    worded, found = report_summary.efficiency(run, True), run.efficiency
    if worded is None:
        return None
    words = Text(sentence(paragraphs(worded)[-1].text))
    if found is None:
        return Section(worded.title, [words])
    shares = (
        (
            "Parallel efficiency",
            found.parallel,
            "load balance \N{MULTIPLICATION SIGN} communication",
        ),
        ("Load balance", found.load_balance, "mean work / most work"),
        ("Communication", found.communication, "most work / elapsed time"),
    )
    meters = [
        Figure(label, percent(share), about, share, is_poor=round(share, 2) < ACCEPTABLE)
        for label, share, about in shares
    ]
    about = f"{worded.note}; {percent(ACCEPTABLE)} counts as acceptable"
    return Section(worded.title, [Figures(meters), words, Plots([_bars(run)])], about)


def _bars(run: RunAnalysis) -> Plot:
    n_ranks, width = run.n_ranks, ranks_per_bin(run.n_ranks)
    ranks = run.ranks.set_index("rank").reindex(range(n_ranks))
    work, wait = (ranks[column].to_numpy(float) for column in ("work_sec", "wait_sec"))
    hosts = ranks["host"].fillna("").tolist()
    unit, unit_sec = time_unit(np.nanmax(work + wait))
    most, busiest = extremes(work, width, highest=True)
    middles = (np.arange(len(most)) * width + (width - 1) / 2).tolist()

    def hovers(chosen: Any, among: str) -> list[str]:
        return [
            f"rank {rank} on {plain(hosts[rank])}"
            + (f", the {among} of {bin_label(i * width, width, n_ranks)}" if width > 1 else "")
            + f"<br>work {seconds(work[rank])}, wait {seconds(wait[rank])}"
            for i, rank in enumerate(chosen.tolist())
        ]

    lying = n_ranks <= _MOST_LYING_BARS
    along, across = "xy" if lying else "yx"
    traces = [
        {
            "type": "bar",
            "name": name,
            "orientation": "h" if lying else "v",
            across: middles,
            along: numbers(time_sec / unit_sec),
            "marker": {"color": colour},
            "hoverinfo": "text",
            "hovertext": hovers(busiest, "busiest"),
        }
        for name, time_sec, colour in (("work", most, WORK), ("wait", wait[busiest], WAIT))
    ]
    about = ""
    if width > 1:
        least, idlest = extremes(work, width, highest=False)
        marker = {"color": "#fff", "size": 5, "line": {"color": "#222", "width": 1}}
        traces.append(
            {
                "type": "scatter",
                "name": "least work",
                "mode": "markers",
                "marker": marker,
                "x": middles,
                "y": numbers(least / unit_sec),
                "hoverinfo": "text",
                "hovertext": hovers(idlest, "idlest"),
            }
        )
        about = f"A bar is the busiest of {width} ranks, and a dot the idlest."
    ends = [-0.5, len(most) * width - 0.5]
    layout = {
        f"{along}axis": axis(f"time ({unit})"),
        f"{across}axis": axis(
            "rank", showgrid=False, range=ends[:: -1 if lying else 1], **whole_ticks(n_ranks)
        ),
        "barmode": "stack",
        "bargap": 0.25 if lying else 0.12,
        "showlegend": True,
    }
    height_px = 98 + 22 * n_ranks if lying else 240
    return Plot("balance", "", [View(traces, layout, note=about)], height_px)

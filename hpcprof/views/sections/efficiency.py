"""How much of the ranks' time was work."""

from typing import Any

import numpy as np
import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.tables.efficiency import measured_ranks
from hpcprof.views.charts.binning import bin_label, extremes, ranks_per_bin
from hpcprof.views.charts.parts import WAIT, WORK, axis, numbers, plain, time_unit, whole_ticks
from hpcprof.views.figures import NOT_OBSERVED, percent, seconds
from hpcprof.views.model import PAGE, Detail, Meter, Plot, Section, Text, View
from hpcprof.views.sections import section

ACCEPTABLE = 0.8  # the POP centre's threshold
_WORTH_SPLITTING = 0.95
_MOST_LYING_BARS = 8
_BASES = {
    "mpi": "from MPI_Init to MPI_Finalize",
    "torch": "from init_process_group on",
    "regions": "from wait=True regions",
}


@section(50, ("efficiency", "waiting_not_observed"))
def efficiency(run: RunAnalysis, detail: Detail) -> Section | None:
    if (found := run.efficiency) is None:
        if not (why := run.waiting_not_observed) or run.ranks.empty:
            return None
        text = why if NOT_OBSERVED in why else f"{NOT_OBSERVED}: {why}"
        return Section("Efficiency", [Text(text)])
    rest = seconds(max(found.span_sec - found.mean_work_sec, 0.0))
    work = f"A rank works {seconds(found.mean_work_sec)} and "
    work += f"waits {rest}" if found.source == "regions" else f"is in communication for {rest}"
    if found.n_ranks > 1:
        work += f" on average; rank {found.max_work_rank} works most, {seconds(found.max_work_sec)}"
    basis = _BASES[found.source]
    if found.n_ranks < run.n_ranks:
        basis += f", over {found.n_ranks:,} of {run.n_ranks:,} ranks"
    is_split = found.n_ranks > 1 and found.transfer is not None
    if detail < PAGE:
        product = f"parallel {percent(found.parallel)} = load balance {percent(found.load_balance)}"
        product += f" x communication {percent(found.communication)}"
        lines = [Text(product, "strong"), Text(f"{work}.")]
        if is_split and found.communication < _WORTH_SPLITTING:
            factors = f"serialisation {percent(found.serialisation)} x transfer "
            lines.insert(1, Text(f"communication = {factors}{percent(found.transfer)}"))
        return Section("Efficiency", lines, basis)
    shares = [
        ("Parallel efficiency", found.parallel, "load balance \u00d7 communication"),
        ("Load balance", found.load_balance, "mean work / most work"),
        ("Communication", found.communication, "most work / time measured"),
    ]
    if is_split and found.serialisation is not None and found.transfer is not None:
        shares += [
            ("Serialisation", found.serialisation, "most work / time with instant transfers"),
            ("Transfer", found.transfer, "time with instant transfers / time measured"),
        ]
    meters = [Meter(name, share, how, round(share, 2) < ACCEPTABLE) for name, share, how in shares]
    about = f"{basis}; {percent(ACCEPTABLE)} counts as acceptable"
    return Section("Efficiency", [*meters, Text(work), _balance(run)], about)


def sees_waiting(run: RunAnalysis, wait_sec: pd.Series) -> bool:
    """Whether to show these waits. Zeros mean nothing where the real waits cannot be seen."""
    return bool((wait_sec > 0).any() or (wait_sec.notna().any() and not run.waiting_not_observed))


def _balance(run: RunAnalysis) -> Plot:
    n_ranks, width = run.n_ranks, ranks_per_bin(run.n_ranks)
    ranks = measured_ranks(run.records)[0].set_index("rank").reindex(range(n_ranks))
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

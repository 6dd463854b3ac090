"""Where the ranks are, or where they were when the run was cut short."""

from typing import Any

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.state.conditions import RUNNING
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.state.places import ANY_SOURCE
from hpcprof.analysis.symbols import short_name
from hpcprof.views.figures import percent, rows_of, seconds, size
from hpcprof.views.model import BRIEF, FULL, GLANCE, PAGE, Block, Detail, Fact, Item, Section, more
from hpcprof.views.sections import EVERYWHERE, section
from hpcprof.views.sections.findings import MOST_FINDINGS

_MOST_PLACES = {GLANCE: 3, BRIEF: 4, PAGE: 32}
_BRIEF_SEC = 0.1  # a shorter stay in a place is not worth telling


@section(40, ("places", "hang"), csv_only=("positions",), shown=EVERYWHERE)
def places(run: RunAnalysis, detail: Detail) -> Section | None:
    if (frame := run.places).empty:
        return None
    # The rarest places tell the most. The last is the commonest, where all other ranks are.
    most = _MOST_PLACES.get(detail, len(frame))
    shown = rows_of(frame if len(frame) <= most else frame.iloc[[*range(most - 1), -1]])
    title = f"Where the ranks {'are' if run.is_live else 'were'}"
    if detail is GLANCE:
        about = f"{most} of {len(frame):,} places" if most < len(frame) else ""
        return Section(title, [Item(place_words(p, run.is_live), "", 2) for p in shown], about)
    told = {finding.kind for finding in run.findings[: MOST_FINDINGS.get(detail)]}
    blocks: list[Block] = []
    if run.hang and "hang" not in told:
        blocks.append(Fact("Hang", run.hang.message, "bad", 5))
    for place in shown:
        words = place_words(place, run.is_live, uncut=detail is FULL)
        blocks.append(Item(words, "", 3, _memory_words(place)))
    blocks += more(len(frame) - most, "place", detail)
    return Section(title, blocks, "at each one's last tick")


def place_words(place: Any, is_live: bool, uncut: bool = False) -> str:
    """A row of `Run.places` as a sentence."""
    parts = [f"in {place.path}"] if place.path else []
    if place.call:
        peers = tuple(peer for peer in place.peers if peer >= 0)
        others = [name_ranks(peers, 2)] if peers else []
        others += ["any rank"] if ANY_SOURCE in place.peers else []
        parts.append(f"in {place.call}" + (f" with {' or '.join(others)}" if others else ""))
    if place.file_call:
        parts.append(f"in {place.file_call} of {place.file or 'a file'}")
    if place.line or place.site:
        parts.append(f"at {place.line or short_name(place.site)}")
    if parts and place.for_sec >= _BRIEF_SEC:
        parts.append(f"for {'up to ' if place.n_ranks > 1 else ''}{seconds(place.for_sec)}")
    who = name_ranks(place.ranks, len(place.ranks) if uncut else 4)
    condition = f" ({place.condition})" if is_live and place.condition != RUNNING else ""
    return f"{who}{condition}: {', '.join(parts) or 'outside any region or observed call'}"


def _memory_words(place: Any) -> str:
    if pd.isna(place.peak_bytes):
        return "memory not observed"
    words = f"peak {size(place.peak_bytes)}{' a rank' if place.n_ranks > 1 else ''}"
    if place.limit_bytes > 0:
        share = percent(place.node_peak_bytes / place.limit_bytes)
        words += f"; node {size(place.node_peak_bytes)} of {size(place.limit_bytes)} ({share})"
    return words

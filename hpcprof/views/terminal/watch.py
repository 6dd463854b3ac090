"""A running job at a glance: as one screen, or as one line."""

import time
from weakref import WeakKeyDictionary

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.symbols import short_name
from hpcprof.text import printable
from hpcprof.views.figures import number, percent, rows_of, size
from hpcprof.views.model import GLANCE, Section
from hpcprof.views.sections import Make, build, job, native_code, places, status
from hpcprof.views.terminal import Line, lay_out

_MANY_RANKS = 512  # from here on, telling waiting from transfer would take most of an update
_KEPT_SHARE, _KEPT_SEC = 0.05, 300.0  # slow sections are at most so much older than the run
Kept = dict[Make, Section | None]
_kept: WeakKeyDictionary[RunAnalysis, tuple[object, float, Kept]] = WeakKeyDictionary()


def _slow_sections(run: RunAnalysis) -> Kept:
    """Those of an earlier update, if the run is large and has not changed much since."""
    if run.n_ranks < _MANY_RANKS or run.state != "running":
        return {}
    health, now_sec = (len(run.ranks), run.hang is None), run.elapsed_sec or 0.0
    if run not in _kept or _kept[run][0] != health or now_sec > _kept[run][1]:
        _kept[run] = health, now_sec + min(_KEPT_SHARE * now_sec, _KEPT_SEC), {}
    return _kept[run][2]


def screen(run: RunAnalysis, width: int, height: int | None = None) -> list[Line]:
    """At most `height` lines: the gaps go first, and then the ends of the longest sections."""
    sections = build(run, GLANCE, _slow_sections(run))
    parts = [lay_out([section], width, GLANCE) for section in sections]
    if height is None or sum(len(part) + 1 for part in parts) - 1 <= height:
        return [line for part in parts for line in ([], *part)][1:]
    while sum(map(len, parts)) > height and len(parts) > 1:
        longest = max(reversed(parts[1:]), key=len)
        if len(longest) > 3:
            longest.pop()
        else:
            parts.pop()
    return [line for part in parts for line in part][:height]


def line(run: RunAnalysis) -> str:
    """For a pipe or a log."""
    parts = [job.state(run).text, *(fact.text for fact in job.cause(run))]
    parts += [f"{fact.text} {fact.label.lower()}" for fact in status.absent(run)]
    for phase in rows_of(run.rates.dropna(subset="sustained_rate"), 3):
        parts.append(f"{phase.phase} {number(phase.sustained_rate)} samples/s")
    if node := status.fullest_node(run):
        limit = f" of {size(node.limit_bytes)}" if node.limit_bytes > 0 else ""
        parts.append(f"memory {size(node.held)}{limit}")
    if run.efficiency and run.n_ranks > 1:
        parts.append(f"rank {run.efficiency.max_work_rank} works most")
    parts += [places.place_words(place, run.is_live) for place in rows_of(run.places, 1)]
    for spot in rows_of(native_code.hottest(run), 1):
        parts.append(f"{percent(spot.share)} in {short_name(spot.function)}")
    if run.findings:
        parts.append("findings: " + ", ".join(finding.kind for finding in run.findings))
    return printable(f"{time.strftime('%H:%M:%S')} " + " | ".join(parts))

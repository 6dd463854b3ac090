"""A running job at a glance: as one screen, or as one line."""

import time
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.symbols import short_name
from hpcprof.text import printable
from hpcprof.views.figures import number, percent, rows_of, seconds, size
from hpcprof.views.model import GLANCE, Section
from hpcprof.views.sections import Make, build, job, native_code, places, status
from hpcprof.views.terminal import Line, lay_out

_MANY_RANKS = 512  # from here on, telling waiting from transfer would take most of an update
_KEPT_SHARE, _KEPT_SEC = 0.05, 300.0  # slow parts are at most so much older than the run


@dataclass
class _SlowParts:
    """What sums up the whole run so far, and so changes little from one tick to the next."""

    elapsed_sec: float
    health: object = None
    sections: dict[Make, Section | None] = field(default_factory=dict)
    words: list[str] | None = None

    def age_words(self, run: RunAnalysis) -> str:
        age_sec = (run.elapsed_sec or 0.0) - self.elapsed_sec
        return f"{seconds(age_sec)} old" if age_sec > 0 else ""


_kept: WeakKeyDictionary[RunAnalysis, _SlowParts] = WeakKeyDictionary()


def _slow_parts(run: RunAnalysis) -> _SlowParts:
    """Those of an earlier update, if the run is large and well, and has not grown much since."""
    now_sec, kept = run.elapsed_sec or 0.0, _kept.pop(run, None)
    if run.n_ranks < _MANY_RANKS or run.state != "running" or run.hang:
        return _SlowParts(now_sec)
    health = run.ranks["condition"].value_counts().to_dict()
    is_young = kept and now_sec - kept.elapsed_sec <= min(_KEPT_SHARE * now_sec, _KEPT_SEC)
    _kept[run] = (
        kept if kept and is_young and kept.health == health else _SlowParts(now_sec, health)
    )
    return _kept[run]


def screen(run: RunAnalysis, width: int, height: int | None = None) -> list[Line]:
    """At most `height` lines: the gaps go first, and then the ends of the longest sections."""
    slow = _slow_parts(run)
    sections = build(run, GLANCE, slow.sections)
    if age := slow.age_words(run):
        old = set(map(id, slow.sections.values()))
        sections = [
            replace(one, about=f"{age}; {one.about}".removesuffix("; ")) if id(one) in old else one
            for one in sections
        ]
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
    parts += [places.place_words(place, run.is_live) for place in rows_of(run.places, 1)]
    slow = _slow_parts(run)
    if slow.words is None:
        slow.words = _slow_words(run)
    age = slow.age_words(run)
    parts += [f"{words} ({age})" if age else words for words in slow.words]
    return printable(f"{time.strftime('%H:%M:%S')} " + " | ".join(parts))


def _slow_words(run: RunAnalysis) -> list[str]:
    parts = []
    if run.efficiency and run.n_ranks > 1:
        parts.append(f"rank {run.efficiency.max_work_rank} works most")
    for spot in rows_of(native_code.hottest(run), 1):
        parts.append(f"{percent(spot.share)} in {short_name(spot.function)}")
    if run.findings:
        parts.append("findings: " + ", ".join(finding.kind for finding in run.findings))
    return parts

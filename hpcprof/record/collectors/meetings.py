"""A rank's groups, and a few of their collectives, by which clocks are compared."""

from hpcprof.store.schema import IN_COLLECTIVE, Group, Meeting
from hpcprof.store.sheet import Sheet
from hpcprof.wire.sightings import Span

MAX_GROUPS = 256
MAX_TIMED_GROUPS = 4  # and any that is larger than all before it
_ROWS = 32  # of one group


class Meetings:
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._groups: set[int] = set()
        self._kept: dict[int, dict[int, int]] = {}  # by group, then by meeting: a slot

    def add(self, span: Span, to_wall_ns: int) -> None:
        group = span.group
        if group and group not in self._groups:
            if len(self._groups) >= MAX_GROUPS:
                self._sheet.limit_hit(
                    f"a rank keeps {MAX_GROUPS} groups of ranks; waiting in the collectives of "
                    "later ones is not observed"
                )
                return
            self._groups.add(group)
            self._sheet.put(group, Group(group))
        if not (group and span.meeting):
            return
        if group not in self._kept:
            if len(self._kept) >= MAX_TIMED_GROUPS and group >> 32 <= max(self._kept) >> 32:
                return
            self._kept[group] = {}
        # Evenly spread over the run, and the same ones on every member.
        step = 1 << (span.meeting // _ROWS).bit_length()
        kept = {meeting: slot for meeting, slot in self._kept[group].items() if not meeting % step}
        slot = min(set(range(len(kept) + 1)) - set(kept.values()))
        self._kept[group] = kept | {span.meeting: slot}
        # PyTorch's threads send before the rank waits, so a partner may have left by the start.
        entry_ns = span.gap_ns if span.kind == IN_COLLECTIVE else span.start_ns
        row = Meeting(group, span.number, entry_ns + to_wall_ns, span.end_ns - entry_ns)
        self._sheet.put((group, slot), row)

"""torch.distributed's calls: their totals, and how far the rank has come in each group."""

from hpcprof.record.collectors.base import Collector, Handlers, Rank, Tick
from hpcprof.store.facts import GROUP_START_SEC
from hpcprof.store.schema import NAN, TorchCall, TorchGroup
from hpcprof.store.sheet import Sheet
from hpcprof.text import DDP_REDUCTION, JOINING_GROUP
from hpcprof.wire.records import EnteredCollective, InCollective, LeftCollective, SeenGroup

MAX_SITES, MAX_GROUPS = 256, 256
# No member leaves these before all have entered.
_MEETINGS = ("all_reduce", "all_gather", "reduce_scatter", "barrier", DDP_REDUCTION, JOINING_GROUP)


class TorchCallCollector(Collector):
    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._totals: dict[tuple[str, str], list[int]] = {}  # counts, bytes, time; -1: never timed
        self._sizes: dict[str, int] = {}
        self._groups: dict[str, TorchGroup] = {}
        self._latest: dict[str, EnteredCollective] = {}  # by group: the one of the highest number
        self._open: EnteredCollective | None = None
        self._finished: list[InCollective] = []

    def handlers(self) -> Handlers:
        return {
            SeenGroup: self._on_group,
            EnteredCollective: self._enter,
            LeftCollective: self._leave,
        }

    def collect(self, tick: Tick) -> None:
        now, entered = self.rank.start + tick.elapsed_sec, self._open
        open_sec = max(now - (entered.start or now), 0.0) if entered else 0.0
        tick.collectives += self._finished + ([self._for_waits(entered, None)] if entered else [])
        self._finished = []
        open_key = entered and self._key(entered)
        for key, (counts, n_bytes, time_ns) in self._totals.items():
            time_ns += round(open_sec * 1e9) * (key == open_key)
            self.sheet.put(key, TorchCall(*key, counts, n_bytes, time_ns))
        for name, latest in self._latest.items():
            is_open = entered is not None and entered.group == name
            shown = entered if entered and is_open else latest
            row = self._groups[name]._replace(call=shown.call, site=shown.site, number=shown.number)
            open_now = open_sec if is_open else NAN
            self.sheet.put(name, row._replace(entered=latest.number, open_sec=open_now))

    def _on_group(self, seen: SeenGroup) -> None:
        if len(self._groups) < MAX_GROUPS:
            self._sizes[seen.name] = seen.size
            self._groups[seen.name] = TorchGroup(seen.name, seen.ranks, 0, "", "", 0, NAN)
        else:
            self.sheet.limit_hit(
                f"a rank follows {MAX_GROUPS} process groups and pairs of ranks; the waiting in "
                "later ones is not observed"
            )

    def _key(self, entered: EnteredCollective) -> tuple[str, str]:
        key = entered.call, entered.site
        if key not in self._totals and len(self._totals) >= MAX_SITES:
            key = entered.call, self.fold(MAX_SITES, "sites of torch.distributed's calls")
        return key

    def _enter(self, entered: EnteredCollective) -> None:
        totals = self._totals.setdefault(self._key(entered), [0, 0, -1])
        if entered.n_bytes is not None:
            totals[0] += 1
            totals[1] += entered.n_bytes
        if entered.start is not None:
            self._open, totals[2] = entered, max(totals[2], 0)
        latest = self._latest.get(entered.group)
        if entered.group in self._groups and (latest is None or entered.number >= latest.number):
            self._latest[entered.group] = entered

    def _leave(self, left: LeftCollective) -> None:
        entered, self._open = self._open, None
        if entered and entered.start is not None:
            self._totals[self._key(entered)][2] += round((left.moment - entered.start) * 1e9)
            self._finished.append(self._for_waits(entered, left.moment))
            if entered.call == JOINING_GROUP and GROUP_START_SEC not in self.sheet.facts:
                self.sheet.fact(GROUP_START_SEC, left.moment - self.rank.start)

    def _for_waits(self, entered: EnteredCollective, end: float | None) -> InCollective:
        call, site, group, number, n_bytes, start = entered
        size = self._sizes.get(group, 0)
        meets = call in _MEETINGS and n_bytes is not None  # else it may have ended long ago
        return InCollective(call, group, size, number, start or 0.0, end, site, meets)

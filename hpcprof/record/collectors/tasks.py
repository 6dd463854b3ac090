"""The collector of the rows that `Monitor.save_task_info` sends."""

from operator import attrgetter

from hpcprof.record.collectors.base import Collector, Handlers, Rank, Tick
from hpcprof.store.schema import Task, TaskTotal
from hpcprof.store.series import Series
from hpcprof.store.sheet import Sheet
from hpcprof.wire.records import SavedTask

MAX_NAMES = 256
MAX_POINTS = 1000
# Points take the recorder's memory, so only a rank's first names get the full length.
LONG_NAMES = 8
FEW_POINTS = 32


def _with(total: TaskTotal, task: Task) -> TaskTotal:
    """Welford's update: a sum of plain squares would lose the spread of long, even tasks."""
    counts, time_sec = total.counts + 1, total.time_sec + task.duration
    squares = (task.duration - total.time_sec / total.counts) * (task.duration - time_sec / counts)
    received = [size for size in (total.received, task.received) if size >= 0]
    return TaskTotal(
        total.taskname,
        counts,
        time_sec,
        total.squares + max(squares, 0.0),
        min(total.min_sec, task.duration),
        max(total.max_sec, task.duration),
        sum(received) if received else -1,
        max(total.mem_gb, task.mem_gb),
    )


class TaskCollector(Collector):
    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._totals: dict[str, TaskTotal] = {}
        self._series: dict[str, Series] = {}
        self._changed: set[str] = set()

    def handlers(self) -> Handlers:
        return {SavedTask: self._on_task}

    def collect(self, tick: Tick) -> None:
        for name in sorted(self._changed):
            self._series[name].write()
            self.sheet.put(name, self._totals[name])
        self._changed.clear()

    def _on_task(self, saved: SavedTask) -> None:
        name = saved.taskname
        if name not in self._totals and len(self._totals) >= MAX_NAMES:
            name = self.fold(MAX_NAMES, "task names")
        task = Task(name, *saved[1:])
        if name in self._totals:
            self._totals[name] = _with(self._totals[name], task)
        else:
            limit = MAX_POINTS if len(self._totals) < LONG_NAMES else FEW_POINTS
            peaks = [attrgetter("duration"), attrgetter("mem_gb")]
            self._series[name] = Series(self.sheet, name, limit, attrgetter("task_no"), peaks)
            time_sec = task.duration
            self._totals[name] = TaskTotal(
                name, 1, time_sec, 0.0, time_sec, time_sec, task.received, task.mem_gb
            )
        self._series[name].add(task)
        self._changed.add(name)

"""The real collectors, fed by the real ledgers and channel, but ticked by the test itself."""

import contextlib
import time

from hpcprof.measure.runtime import link
from hpcprof.record.collectors.base import Rank, Tick
from hpcprof.record.job.config import COLLECTORS
from hpcprof.record.recorder.collecting import Collectors
from hpcprof.record.recorder.inbox import Inbox
from hpcprof.store import schema
from hpcprof.store.sheet import Sheet
from hpcprof.wire import protocol


class OpenSheet(Sheet):
    """A sheet that also keeps its rows unpacked."""

    def __init__(self):
        super().__init__(0, 1)
        self.by_table = {}

    def put(self, key, values):
        row = super().put(key, values)
        self.by_table.setdefault(type(values), {})[row] = values
        return row

    def rows(self, table):
        return list(self.by_table.get(table, {}).values())


class Recording:
    def __init__(self, directory, *more):
        self.directory, self.warnings = directory, []
        self.inbox, self.sheet = Inbox(), OpenSheet()
        self.rank = Rank(0, directory, time.monotonic(), self.warnings.append)
        enabled = dict.fromkeys(COLLECTORS, False) | dict.fromkeys(("regions", *more), True)
        self.collectors = Collectors(self.rank, self.sheet, enabled, 0)

    def tick(self, last=False, **figures):
        for message in self.inbox.take():
            if message.kind == protocol.LEDGER:
                self.collectors.adopt(message.fd, message.pid)
            message.connection.close()
        tick = Tick(time.monotonic() - self.rank.start, [], last)
        vars(tick).update(figures)
        self.collectors.collect(tick)
        return tick

    def regions(self, **figures):
        """Tick, and give the rows by path."""
        self.tick(**figures)
        paths, found = {-1: ""}, {}
        for row, region in self.sheet.by_table.get(schema.Region, {}).items():
            paths[row] = f"{paths[region.parent]}/{region.name}"
            assert paths[row][1:] not in found
            found[paths[row][1:]] = region
        return found

    def facts(self):
        self.tick()
        return self.sheet.facts


@contextlib.contextmanager
def recording(directory, *more):
    """Record this very process: its regions, and what `more` collectors see."""
    recorder = Recording(directory, *more)
    link.join(recorder.inbox.address, protocol.Settings(str(directory), memory_limit_bytes=1 << 60))
    try:
        yield recorder
    finally:
        link.leave()
    assert recorder.warnings == []


class Stopwatch:
    """Bounds for a time that hold on a loaded machine: what was slept, and what has passed."""

    def __init__(self):
        self.start, self.slept = time.perf_counter(), 0.0

    def sleep(self, seconds):
        start = time.perf_counter()
        time.sleep(seconds)
        self.slept += time.perf_counter() - start

    @property
    def passed(self):
        return time.perf_counter() - self.start

    def brackets(self, seconds):
        return self.slept * 0.999 <= seconds <= self.passed * 1.001

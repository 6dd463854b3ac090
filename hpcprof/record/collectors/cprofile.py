"""cProfile's top functions, which the program sends as it ends."""

from hpcprof.record.collectors.base import Collector, Handlers
from hpcprof.store.schema import Function
from hpcprof.wire.records import ProfiledFunction


class FunctionCollector(Collector):
    def handlers(self) -> Handlers:
        return {ProfiledFunction: self._put}

    def _put(self, function: ProfiledFunction) -> None:
        self.sheet.put(function.where, Function(*function))

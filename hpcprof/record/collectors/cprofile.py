"""cProfile's top functions, which the program sends as it ends."""

from collections.abc import Callable, Mapping
from typing import Any

from hpcprof.record.collectors.base import Collector
from hpcprof.store.schema import Function


class FunctionCollector(Collector):
    def handlers(self) -> Mapping[str, Callable[..., Any]]:
        return {"functions": self._put}

    def _put(self, rows: list[list[Any]]) -> None:
        for row in rows:
            self.sheet.put(row[0], Function(*row))

"""A snapshot's raw tables as DataFrames, its facts as values, and the readers that use them."""

import json
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hpcprof.store.facts import Key, Value
from hpcprof.store.schema import TABLES
from hpcprof.store.snapshot import Snapshot

Array = NDArray[Any]
_BLOCK_ROWS = 4096


def observed(values: Array, scale: float = 1.0) -> Array:
    """Integers as floats, with NaN where the format has -1 for "not observed"."""
    return np.where(values < 0, np.nan, values * scale)


def seconds(nanoseconds: Array) -> Array:
    return observed(nanoseconds) / 1e9


class Records:
    """One reading of a snapshot. Make another after the snapshot is refreshed.

    `parsed` has facts' values by their text's code, which lasts, so readings can share it.
    """

    def __init__(self, snapshot: Snapshot, parsed: dict[int, Any]) -> None:
        self._parsed = parsed
        self.n_ranks: int = snapshot.n_ranks
        self._snapshot = snapshot
        self._texts = np.array(snapshot.texts, dtype=object)
        self._tables: dict[str, Array] = {}
        self._facts: dict[str, dict[int, Any]] = {}
        self.results: dict[object, Any] = {}  # of the functions marked `once`

    def table(self, name: str) -> Array:
        """The structured array of a table: by rank and row, with texts as codes."""
        if name not in self._tables:
            self._tables[name] = self._snapshot.table(name)
        return self._tables[name]

    def texts(self, codes: Array) -> Array:
        if len(self._texts) < len(self._snapshot.texts):  # a table read late may bring its own
            self._texts = np.array(self._snapshot.texts, dtype=object)
        found: Array = self._texts[codes]
        return found

    def code(self, text: str) -> int:
        """What stands for a text in the tables read so far; -1 if none has it."""
        texts = self._snapshot.texts
        return texts.index(text) if text in texts else -1

    def frame(self, name: str, order: Array | None = None) -> pd.DataFrame:
        """A table with `rank` and its texts. A column whose default is -1 has NaN for that."""
        table = self.table(name)
        optional = [c for c, default in TABLES[name]._field_defaults.items() if default == -1]
        kinds = {"rank": int, **TABLES[name].__annotations__} | dict.fromkeys(optional, float)
        columns = {c: np.empty(len(table), float if k is float else int) for c, k in kinds.items()}
        # A block at a time, so that each row comes from memory once and not once a column.
        for start in range(0, len(table), _BLOCK_ROWS):
            part = slice(start, start + _BLOCK_ROWS)
            block = table[part] if order is None else table.take(order[part])
            for column, values in columns.items():
                values[part] = block[column]
        for column in optional:
            columns[column][columns[column] < 0] = np.nan
        columns |= {c: self.texts(columns[c]) for c, kind in kinds.items() if kind is str}
        return pd.DataFrame(columns, copy=False)

    def facts(self, key: Key[Value]) -> dict[int, Value]:
        """By rank, the value of a fact."""
        stored = self.stored_facts(key)
        distinct = {id(value): value for value in stored.values()}
        typed = {number: key.from_json(value) for number, value in distinct.items()}
        return {rank: typed[id(value)] for rank, value in stored.items()}

    def fact(self, key: Key[Value]) -> Value | None:
        """A fact's value on the lowest rank that has it."""
        return next(map(key.from_json, self.stored_facts(key).values()), None)

    def stored_facts(self, key: str) -> dict[int, Any]:
        """By rank, a fact as its JSON has it. Ranks with equal values share one object."""
        if key not in self._facts:
            table = self.table("facts")
            texts = self._snapshot.texts
            codes = [code for code in self._fact_keys if texts[code] == key]
            rows, values = table[np.isin(table["key"], codes)], self._parsed
            values |= {c: _parse(texts[c]) for c in set(rows["value"].tolist()) - values.keys()}
            pairs = zip(rows["rank"].tolist(), rows["value"].tolist(), strict=True)
            self._facts[key] = {rank: values[c] for rank, c in pairs if values[c] is not None}
        return self._facts[key]

    @cached_property
    def _fact_keys(self) -> list[int]:
        return list(np.unique(self.table("facts")["key"]))


Reader = Callable[[Records], pd.DataFrame]
READERS: dict[str, Reader] = {}


def once(function: Callable[[Records], Value]) -> Callable[[Records], Value]:
    """Work the result out once for each reading, and share it between callers."""

    @wraps(function)
    def remembering(records: Records) -> Value:
        if function not in records.results:
            records.results[function] = function(records)
        result: Value = records.results[function]
        return result

    return remembering


def reader(function: Reader) -> Reader:
    """Declare a table of `Run`, which takes the function's name and its docstring."""
    if function.__name__ in READERS:
        raise ValueError(f"a table of Run is named {function.__name__} already")
    READERS[function.__name__] = once(function)
    return READERS[function.__name__]


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # cut at the limit on a text's length, or its batch was lost
        return None

"""A rank's present rows, from which its recorder cuts a batch at each tick."""

import json
from collections.abc import Hashable
from typing import Any, NamedTuple

from hpcprof.store import batch, framing
from hpcprof.store.facts import LIMITS, Key, Value, to_json
from hpcprof.store.schema import NAMES, SERIES, TABLES, Fact, Row
from hpcprof.text import FOLDED, fit_bytes

FULL_EVERY = 64  # ticks between batches that repeat every total and text; fewer at first
MAX_TEXTS = 65_536
MAX_TEXT_BYTES = 65_536
MAX_ALL_TEXT_BYTES = 8 << 20
MAX_FACT_BYTES = 256 << 10  # of all of one fact's values; past it, that fact is stored rarely


class _Table:
    def __init__(self, number: int, name: str) -> None:
        self.number = number
        self.is_series = name in SERIES
        self.pack = batch.ROWS[number].pack
        kinds = TABLES[name].__annotations__.values()
        self.text_columns = [i for i, kind in enumerate(kinds) if kind is str]
        self.rows: dict[Hashable, int] = {}
        self.packed: list[bytes] = []
        self.changed: set[int] = set()


class Sheet:
    def __init__(self, rank: int, n_ranks: int) -> None:
        self.rank = rank
        self.n_ranks = n_ranks
        self.sequence = 0
        self.facts: dict[str, Any] = {}
        self._new_facts: dict[str, None] = {}
        self._fact_bytes: dict[str, int] = {}
        self._tables = {TABLES[name]: _Table(number, name) for number, name in NAMES.items()}
        self._texts = {"": 0, FOLDED: 1}
        self._encoded = [b"", FOLDED.encode()]
        self._text_bytes = 0
        self._texts_sent = 1
        self._last = 0  # the flag, once the rank has ended

    def put(self, key: Hashable, values: NamedTuple) -> int:
        """Set the row that `key` names in the table of `values`, and give the row's number."""
        table = self._tables[type(values)]
        fields: Any = values
        if table.text_columns:
            fields, texts = list(values), self._texts
            for column in table.text_columns:
                try:
                    fields[column] = texts[fields[column]]
                except KeyError:
                    fields[column] = self._number_of(fields[column])
        if (row := table.rows.get(key)) is None:
            row = len(table.packed)
            table.packed.append(table.pack(row, *fields))
            table.rows[key] = row
            table.changed.add(row)
        elif (packed := table.pack(row, *fields)) != table.packed[row]:
            table.packed[row] = packed
            table.changed.add(row)
        return row

    def fact(self, key: Key[Value], value: Value | None) -> None:
        """Set a fact, or with None withdraw it."""
        self.facts[key], self._new_facts[key] = to_json(value), None

    def limit_hit(self, sentence: str) -> None:
        """Have the report name a limit, and what is folded or dropped past it."""
        if sentence not in (said := self.known(LIMITS) or []):
            self.fact(LIMITS, [*said, sentence])

    def known(self, key: Key[Value]) -> Value | None:
        stored = self.facts.get(key)
        return None if stored is None else key.from_json(stored)

    def only_row(self, kind: type[Row]) -> Row | None:
        """The row of a table that has one at most, and no texts."""
        table = self._tables[kind]
        return (
            kind._make(batch.ROWS[table.number].unpack(table.packed[0])[1:])
            if table.packed
            else None
        )

    def cut(self, *, full: bool = False, last: bool = False) -> bytes:
        """The next batch. A series is repeated only on request and at the end: it is long."""
        with_series = full or last
        # Early repeats, so that one damaged batch cannot cost a short run all of a rank's names.
        is_round = self.sequence.bit_count() <= 1
        full = with_series or is_round or self.sequence % FULL_EVERY == 0
        self._put_facts(all_of_them=is_round or last)
        self.sequence += 1
        rows, repeated = {}, {}
        for table in self._tables.values():
            changed = table.changed
            if not (changed or full):
                continue
            if changed:
                rows[table.number] = b"".join([table.packed[row] for row in sorted(changed)])
            if (with_series if table.is_series else full) and len(changed) < len(table.packed):
                same = [packed for row, packed in enumerate(table.packed) if row not in changed]
                repeated[table.number] = b"".join(same)
            changed.clear()
        first, self._texts_sent = self._texts_sent, len(self._encoded)
        self._last = framing.LAST * last
        flags = framing.FULL * full | framing.WITH_SERIES * with_series | self._last
        texts = enumerate(self._encoded[first:], first)
        repeats = (enumerate(self._encoded[1:first], 1), repeated) if full else None
        return batch.encode(self.rank, self.n_ranks, self.sequence, flags, texts, rows, repeats)

    def checkpoint(self) -> bytes:
        """The batch that was just cut, again, with every row and text."""
        rows = {t.number: b"".join(t.packed) for t in self._tables.values() if t.packed}
        flags = framing.FULL | framing.WITH_SERIES | self._last
        texts = enumerate(self._encoded[1:], 1)
        return batch.encode(self.rank, self.n_ranks, self.sequence, flags, texts, rows)

    def _put_facts(self, all_of_them: bool) -> None:
        """Only a tick's last value is stored, and outside the limit on texts: it always fits."""
        for key in list(self._new_facts):
            if self._fact_bytes.get(key, 0) > MAX_FACT_BYTES and not all_of_them:
                self.limit_hit(
                    f"'{key}' changed very often, so a live or killed run may show an earlier value"
                )
                continue
            del self._new_facts[key]
            value = json.dumps(self.facts[key])
            for text in (key, value):
                if text not in self._texts:
                    self._fact_bytes[key] = self._fact_bytes.get(key, 0) + self._add_text(text)
            self.put(key, Fact(key, value))

    def _number_of(self, text: str) -> int:
        """Of a new text."""
        if len(self._encoded) >= MAX_TEXTS or self._text_bytes >= MAX_ALL_TEXT_BYTES:
            self.limit_hit(
                f"a rank keeps {MAX_TEXTS:,} names, or {MAX_ALL_TEXT_BYTES >> 20} MiB of them; "
                f"later ones read {FOLDED}"
            )
            return self._texts[FOLDED]
        self._text_bytes += self._add_text(text)
        return self._texts[text]

    def _add_text(self, text: str) -> int:
        self._texts[text] = len(self._encoded)
        self._encoded.append(fit_bytes(text, MAX_TEXT_BYTES))
        return len(self._encoded[-1])

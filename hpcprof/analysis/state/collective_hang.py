"""A deadlock in torch.distributed: who is in which numbered collective, and who never arrived."""

from collections.abc import Collection

from hpcprof.analysis.records import Records
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.tables.collectives import collective_positions
from hpcprof.text import format_seconds, parse_ranges

_MOST_TOLD = 3


def describe(records: Records, stuck: Collection[int]) -> tuple[tuple[int, ...], str] | None:
    """The ranks that others wait for, and the message. None unless all are in such collectives."""
    frame = collective_positions(records)
    waiting = frame[frame["open_sec"].notna() & frame["rank"].isin(list(stuck))]
    if waiting["rank"].nunique() < len(stuck):
        return None
    awaited: set[int] = set()
    told = []
    for _, rows in waiting.groupby(["group", "number", "call"], sort=False):
        first, ranks = rows.iloc[0], tuple(rows["rank"].tolist())
        group = frame[frame["group"] == first["group"]]
        arrived = group["rank"][group["entered"] >= first["number"]]
        absent = set(parse_ranges(first["ranks"])) - set(arrived.tolist())
        in_other_call = (group["number"] == first["number"]) & (group["call"] != first["call"])
        astray = set() if ":" in first["group"] else set(group["rank"][in_other_call].tolist())
        words = f"{name_ranks(ranks)} {'are' if ranks[1:] else 'is'} in {first['name']}"
        words += f" at {first['site']}"
        if absent:
            words += f", where {name_ranks(tuple(sorted(absent)))} never arrived"
        awaited |= absent | astray
        told.append((len(ranks), words))
    sentences = [words for _, words in sorted(told, key=lambda pair: pair[0])]  # the rarest first
    if len(sentences) > _MOST_TOLD:
        sentences = [*sentences[:_MOST_TOLD], "and so on"]
    lead = f"{'deadlock' if awaited else 'stuck'} for {format_seconds(waiting['open_sec'].max())}"
    return tuple(sorted(awaited)), f"{lead}: {'; '.join(sentences)}"

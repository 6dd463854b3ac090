"""The limits that a run hit."""

import pandas as pd

from hpcprof.analysis.records import Records, reader
from hpcprof.store import facts


@reader
def limits(records: Records) -> pd.DataFrame:
    """Each limit that was hit: ranks (a tuple), and limit, a sentence that also says what was
    folded or dropped."""
    found: dict[str, list[int]] = {}
    for rank, sentences in records.facts(facts.LIMITS).items():
        for sentence in sentences:
            found.setdefault(sentence, []).append(rank)
    status = records.table("status")
    if dropped := status["dropped_records"].sum():
        sentence = (
            f"{dropped:,} logged values, tasks or single epochs came faster than the recorder took "
            "them, and were dropped; the totals of regions and phases are whole"
        )
        found[sentence] = status["rank"][status["dropped_records"] > 0].tolist()
    rows = [(tuple(ranks), sentence) for sentence, ranks in found.items()]
    return pd.DataFrame(rows, columns=["ranks", "limit"], dtype=object)

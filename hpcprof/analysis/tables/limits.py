"""The limits that a run hit."""

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import find_rows
from hpcprof.analysis.records import Array, Records, reader
from hpcprof.store import facts
from hpcprof.text import FOLDED

_NOTABLE_SHARE = 0.1  # nearly every sampled run has a few rare stacks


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
    for kind, (ranks, time, is_folded) in _sampled_time(records).items():
        if (share := time[is_folded].sum() / (time.sum() or 1)) >= _NOTABLE_SHARE:
            sentence = (
                f"only the commonest {kind} stacks are kept whole; rarer ones, with {share:.0%} of "
                f"the sampled time, end in {FOLDED}"
            )
            found[sentence] = np.unique(ranks[is_folded & (time > 0)]).tolist()
    rows = [(tuple(ranks), sentence) for sentence, ranks in found.items()]
    return pd.DataFrame(rows, columns=["ranks", "limit"], dtype=object)


def _sampled_time(records: Records) -> dict[str, tuple[Array, Array, Array]]:
    """For each node of the two trees of samples: its rank, its time, and whether it is folded."""
    python, native, frames = map(records.table, ("stacks", "native_stacks", "native_frames"))
    folded = records.code(FOLDED)
    frame_rows = find_rows(frames, native["rank"], native["frame"])
    return {
        "Python": (
            python["rank"],
            python["work_sec"] + np.nan_to_num(python["wait_sec"]),
            python["function"] == folded,
        ),
        "native": (
            native["rank"],
            native["work_us"] + native["mpi_us"] + native["idle_us"],
            np.isin(frame_rows, np.flatnonzero(frames["function"] == folded)),
        ),
    }

"""torch.distributed's calls."""

from collections.abc import Iterator

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.store.facts import NCCL
from hpcprof.views.figures import count, seconds, size, whole
from hpcprof.views.model import BRIEF, FULL, Block, Column, Detail, Item, Section, Table, more, note
from hpcprof.views.sections import section

_MOST_CALLS = {BRIEF: 5}
_MOST_POSITIONS = 4
_COLUMNS = (
    Column("call", "place", may_stand_alone=True),
    Column("calls", "counts", count),
    Column("sent", "bytes_sent", size),
    Column("mean", "mean_sec", seconds),
    Column("least", "min_sec", seconds),
    Column("on rank", "min_rank", whole),
    Column("most", "max_sec", seconds, FULL),
)
_NCCL = (
    "Under NCCL the host only queues a call, so its time is not observed. A barrier's time "
    "includes the wait for the rank's own GPU."
)


@section(113, ("collective_summary",), ("collectives",), ("collective_positions",))
def collectives(run: RunAnalysis, detail: Detail) -> Section | None:
    if (frame := run.collective_summary).empty:
        return None
    most = _MOST_CALLS.get(detail, len(frame))
    shown = frame[:most].assign(place=frame["call"] + " at " + frame["site"])
    blocks: list[Block] = [Table("collectives", shown, _COLUMNS, "place")]
    blocks += more(len(frame) - most, "call", detail)
    if run.records.fact(NCCL):
        blocks.append(note(_NCCL))
        blocks += _latest(run) if run.state != "complete" else ()
    return Section("torch.distributed", blocks, "time per rank; calls and bytes in all")


def _latest(run: RunAnalysis) -> Iterator[Item]:
    """In a hang under NCCL, the rank that has queued fewer collectives is the one to look at."""
    frame = run.collective_positions
    frame = frame[frame["entered"] < frame.groupby("group")["entered"].transform("max")]
    behind = frame["rank"].groupby(frame["name"] + " at " + frame["site"], sort=False).agg(tuple)
    for place, ranks in behind[:_MOST_POSITIONS].items():
        yield Item(f"{name_ranks(ranks)} had queued fewer than others, last {place}")

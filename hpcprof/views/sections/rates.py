"""Epochs and samples per second, for each phase."""

from hpcprof.analysis.following import last_epoch_rate
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.charts import curves
from hpcprof.views.figures import count, number, seconds
from hpcprof.views.model import (
    BRIEF,
    FULL,
    GLANCE,
    PAGE,
    Block,
    Column,
    Detail,
    Section,
    Table,
    note,
)
from hpcprof.views.sections import EVERYWHERE, section


@section(100, ("rates",), by_rank=("phases",), csv_only=("epochs",), shown=EVERYWHERE)
def rates(run: RunAnalysis, detail: Detail) -> Section | None:
    if not len(run.records.table("phases")) or (frame := run.rates).empty:
        return None
    columns = [Column("phase", "phase"), Column("epochs", "epochs", count)]
    columns.append(Column("time", "time_sec", seconds))
    title, about, most = "Phases", "the slowest rank's time", 3 if detail is GLANCE else 4
    longest = frame.nlargest(most if detail < FULL else len(frame), "time_sec")
    if longest["samples"].notna().any():
        title, about = "Rates", "samples/s over all ranks"
        about += "; sustained is by the slowest rank" if detail > GLANCE else ""
        columns += [Column("samples", "samples", number, BRIEF), Column("rate", "rate", number)]
        columns.append(Column("sustained", "sustained_rate", number))
        if detail is GLANCE:
            frame = frame.assign(last=longest["phase"].map(lambda name: last_epoch_rate(run, name)))
            columns.append(Column("last epoch", "last", number))
    table = Table("rates", frame, columns, "phase", most, "time_sec")
    blocks: list[Block] = [table]
    if detail > GLANCE and len(inferred := frame["phase"][frame["is_inferred"]]):
        blocks.append(note(f"{' and '.join(inferred)}: inferred from PyTorch's batches and steps"))
    return Section(title, [*blocks, *(curves.of_epochs(run) if detail is PAGE else [])], about)

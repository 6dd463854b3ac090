"""How busy the GPUs were: for each model in the brief report, and else for each device."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.store.facts import GPU_NOT_OBSERVED
from hpcprof.views.figures import NOT_OBSERVED, count, percent, rank, size
from hpcprof.views.model import FULL, Column, Detail, Section, Table, Text
from hpcprof.views.sections import section


@section(170, ("gpus",))
def gpus(run: RunAnalysis, detail: Detail) -> Section | None:
    if run.gpus.empty:
        reason = run.records.fact(GPU_NOT_OBSERVED)
        return Section("GPUs", [Text(f"{NOT_OBSERVED}: {reason}")]) if reason else None
    # Ranks may share a device. Its figures are the same for each of them.
    frame = run.gpus.sort_values("observed_sec").drop_duplicates("uuid", keep="last")
    frame = frame.assign(busy=frame["busy_percent"] / 100, least=frame["busy_percent"] / 100)
    busy = Column("busy", "busy", percent)
    if detail < FULL:
        how = {"uuid": "size", "busy": "mean", "least": "min", "power_watts": "mean"}
        how |= {"peak_bytes": "max", "total_bytes": "max"}
        frame = frame.groupby("name").agg(how).reset_index()
        which = [Column("devices", "uuid", count), busy, Column("least", "least", percent)]
    else:
        frame = frame.merge(run.ranks[["rank", "host"]], how="left").sort_values(["busy", "rank"])
        which = [Column("uuid", "uuid"), Column("host", "host"), Column("rank", "rank", rank), busy]
    columns = [Column("model", "name"), *which, Column("peak", "peak_bytes", size)]
    columns.append(Column("memory", "total_bytes", size))
    columns.append(Column("power", "power_watts", "{:.0f} W".format))
    return Section("GPUs", [Table("gpus", frame, columns)], "per device")

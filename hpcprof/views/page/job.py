"""The page's heading, its advice, and the sections on the job and its ranks."""

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views import report_details, report_findings, report_job
from hpcprof.views.aligned import shorten
from hpcprof.views.figures import number, percent, plural, rows_of, seconds, size
from hpcprof.views.page import tables
from hpcprof.views.page.blocks import (
    Advice,
    Block,
    Code,
    Facts,
    Figure,
    Heading,
    Section,
    Text,
    note,
)
from hpcprof.views.page.wording import paragraphs, sentence

_ALWAYS = ("Command", "State", "Ranks", "Started", "Used")  # other labels mean trouble


def heading(run: RunAnalysis) -> Heading:
    said = [(part.label, part.text) for part in paragraphs(report_job.job(run, False))]
    usual, details = dict(said), []
    if "Ranks" in usual:  # "4 on 2 nodes, srun"
        layout = usual["Ranks"].partition(" ")[2]
        details = [f"{plural(run.n_ranks, 'rank')} {layout}", f"started {usual['Started']}"]
    return Heading(
        title=run.info["program"] or run.directory.resolve().name,
        state=run.state,
        state_words=report_job.state_words(run),
        command=usual.get("Command", ""),
        details=details,
        alerts=[(label, text) for label, text in said if label not in _ALWAYS],
        figures=_key_figures(run),
    )


def _key_figures(run: RunAnalysis) -> list[Figure]:
    figures = []
    if run.efficiency:
        figures.append(Figure("parallel efficiency", percent(run.efficiency.parallel)))
    if run.memory["peak_bytes"].notna().any():
        label = "peak memory" + (" a rank" if run.n_ranks > 1 else "")
        figures.append(Figure(label, size(run.memory["peak_bytes"].max())))
    for phase in rows_of(run.rates.dropna(subset="sustained_rate").nlargest(1, "time_sec")):
        figures.append(
            Figure(f"samples/s in {shorten(phase.phase, 40)}", number(phase.sustained_rate))
        )
    return figures


def findings(run: RunAnalysis) -> Section:
    blocks: list[Block] = [
        Advice(
            position,
            finding.kind,
            report_findings.at_stake(finding).removeprefix(": "),
            sentence(finding.message),
            finding.advice,
        )
        for position, finding in enumerate(run.findings, 1)
    ]
    if run.verdict:
        blocks.append(Text(sentence(run.verdict)))
    return Section("Findings", blocks, "the most costly first" if len(run.findings) > 1 else "")


def traceback(run: RunAnalysis) -> Section | None:
    if (worded := report_job.traceback(run, True)) is None:
        return None
    return Section(worded.title, [Code([line.text for line in paragraphs(worded)])], worded.note)


def places(run: RunAnalysis) -> Section | None:
    if (worded := report_job.places(run, False)) is None:
        return None
    blocks: list[Block] = []
    if run.hang and all(finding.kind != "hang" for finding in run.findings):
        blocks.append(Text(sentence(run.hang.message)))
    words = [report_job.place_words(place, run.is_live) for place in rows_of(run.places)]
    used = run.places["node_peak_bytes"] / run.places["limit_bytes"].where(lambda b: b > 0)
    columns: tables.Columns = {
        "ranks": ("n_ranks", tables.whole),
        "peak": ("peak_bytes", size),
        "node's peak": ("node_peak_bytes", size),
        "of its limit": ("used", percent),
    }
    frame = run.places.assign(words=words, used=used)
    blocks.append(tables.table("places", frame, {"place": "words"}, columns))
    return Section(worded.title, blocks, worded.note)


def gpus(run: RunAnalysis) -> Section | None:
    if run.gpus.empty:
        reasons = [Text(sentence(p.text)) for p in paragraphs(report_details.gpus(run, False))]
        return Section("GPUs", reasons) if reasons else None
    # Ranks may share a device. Its figures are the same for each of them.
    devices = run.gpus.sort_values("observed_sec").drop_duplicates("uuid", keep="last")
    devices = devices.merge(run.ranks[["rank", "host"]], how="left").fillna({"host": ""})
    columns: tables.Columns = {
        "a rank on it": ("rank", tables.rank),
        "busy": ("busy_percent", lambda busy: percent(busy / 100)),
        "peak": ("peak_bytes", size),
        "memory": ("total_bytes", size),
        "power": ("power_watts", "{:.0f} W".format),
    }
    frame = devices.sort_values(["busy_percent", "rank"])
    table = tables.table("gpus", frame, {"model": "name", "host": "host"}, columns)
    return Section("GPUs", [table], "per device, the least busy first")


def ranks(run: RunAnalysis) -> Section | None:
    if run.ranks.empty:
        return None
    frame = _telling(run.ranks).sort_values("work_sec", ascending=False, kind="stable")
    frame["name"] = frame["rank"].astype(str)
    frame["end"] = [report_job.end_words(row) for row in rows_of(frame)]
    columns: tables.Columns = {
        "work": ("work_sec", seconds),
        "wait": ("wait_sec", seconds),
        "elapsed": ("elapsed_sec", seconds),
        "CPU time": ("cpu_sec", seconds),
        "peak": ("peak_bytes", size),
        "read": ("read_bytes", size),
        "wrote": ("write_bytes", size),
    }
    notes: tuple[str, ...] = ()
    if left_out := len(run.ranks) - len(frame):
        notes = (
            f"These have the most or the least work, elapsed time, CPU time or memory."
            f" {plural(left_out, 'more rank')} left out; hpcprof export has them all.",
        )
    names = {"rank": "name", "host": "host", "CPUs": "cpus", "end": "end"}
    table = tables.table("ranks", frame, names, columns, shown=8, notes=notes)
    return Section("Ranks", [table], "the busiest first" if frame["work_sec"].count() > 1 else "")


def _telling(frame: pd.DataFrame) -> pd.DataFrame:
    if len(frame) <= tables.MOST_ROWS:
        return frame
    keys = ("work_sec", "elapsed_sec", "cpu_sec", "peak_bytes")
    each = tables.MOST_ROWS // (2 * len(keys))
    ends = [end(each, key) for key in keys for end in (frame.nlargest, frame.nsmallest)]
    return pd.concat(ends).drop_duplicates("rank").sort_index()


def submission(run: RunAnalysis) -> Section | None:
    if (worded := report_findings.submission(run, True)) is None:
        return None
    lines = [part.text for part in paragraphs(worded) if part.verbatim]
    reasons = [note(part.text) for part in paragraphs(worded) if not part.verbatim]
    return Section(worded.title, [Code(lines), *reasons], worded.note)


def job(run: RunAnalysis) -> Section:
    """The environment stays out: a page gets passed around."""
    pairs = [(part.label, part.text) for part in paragraphs(report_job.job(run, True))]
    versions = ", ".join(f"{name} {version}" for name, version in run.info["versions"].items())
    pairs += [
        ("Ran in", run.info["directory"]),
        ("Profile", str(run.directory.resolve())),
        ("Versions", versions),
        *(("Own cost", part.text) for part in paragraphs(report_details.own_cost(run, True))),
    ]
    return Section("Job", [Facts([(label, text) for label, text in pairs if text])])

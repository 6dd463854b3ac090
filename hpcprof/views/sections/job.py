"""The job: its command, its state, what ended it, and what it used."""

import math
import re
import shlex
from collections.abc import Iterator

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.state.conditions import RUNNING, UNRESPONSIVE
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.views.figures import (
    plural,
    seconds,
    size,
)
from hpcprof.views.model import (
    FULL,
    PAGE,
    Detail,
    Fact,
    Section,
    Tone,
)
from hpcprof.views.sections import section

_TONES: dict[str, Tone] = {"running": "pending", "complete": "good"}
_MOST_WARNINGS = 3
_LINGERED_SEC = 1.0
_STATE = ("state", "end_reason", "ending", "is_live", "partial", "missing_ranks", "elapsed_sec")


@section(20, ("directory", "n_ranks", "gather", "info", *_STATE))
def job(run: RunAnalysis, detail: Detail) -> Section:
    """The environment is left out, because reports get passed around."""
    info = run.info
    facts = [Fact("Command", shlex.join(info["command"] or []), most_lines=2), state(run)]
    facts += troubles(run)
    if len(run.ranks):
        facts.append(Fact("Ranks", f"{run.n_ranks:,} {layout(run)}", most_lines=2))
        facts += [Fact("Started", start(run), most_lines=2), Fact("Used", _usage(run))]
    facts += warnings(run, detail)
    if detail is PAGE:
        versions = ", ".join(f"{name} {version}" for name, version in info["versions"].items())
        facts += [Fact("Ran in", info["directory"]), Fact("Versions", versions)]
    directory = run.directory.resolve() if detail is PAGE else run.directory
    return Section("Job", [fact for fact in facts if fact.text], str(directory))


def state(run: RunAnalysis, more_words: str = "") -> Fact:
    """As in "killed (time-limit) after 2h00m"."""
    words = run.state + (f" ({run.end_reason})" if run.end_reason else "")
    if run.elapsed_sec is not None:
        words += f" {'for' if run.state == 'running' else 'after'} {seconds(run.elapsed_sec)}"
    limit_sec = (run.info["time_limit"] or {}).get("limit_sec")
    if limit_sec and run.end_reason != "time-limit":
        words += f" of {seconds(limit_sec)} allowed"
    words += ", partial" if run.partial else ""
    return Fact("State", words + more_words, _TONES.get(run.state, "bad"))


def cause(run: RunAnalysis, most_lines: int = 4) -> Iterator[Fact]:
    if not (words := _one_line(run.ending.message)):
        return
    later_sec = (run.elapsed_sec or 0.0) - (run.ending.elapsed_sec or math.inf)
    if later_sec >= _LINGERED_SEC:
        went = "has gone" if run.is_live else "went"
        words += f"; the run {went} on for {seconds(later_sec)} more"
    yield Fact("Cause" if run.end_reason else "Note", words, "", most_lines)


def _one_line(text: str) -> str:
    """The traceback has an exception's message with its line breaks."""
    return re.sub(r"\s*[\r\n\t]\s*", " ", text).strip()


def troubles(run: RunAnalysis) -> Iterator[Fact]:
    """What ended the run, and the ranks that are missing, silent or still running."""
    yield from cause(run)
    if run.partial:
        text = f"nothing from {name_ranks(run.missing_ranks)}; figures cover the other ranks"
        yield Fact("Partial", text, "warning")
    silent = run.ranks[run.ranks["condition"] == UNRESPONSIVE]
    if len(silent):
        last = pd.Timestamp.fromtimestamp(silent["seen_unix_sec"].max())
        text = f"{name_ranks(tuple(silent['rank']))} unresponsive since {last:%H:%M:%S}"
        yield Fact("Silent", text, "warning")
    running = run.ranks["rank"][run.ranks["condition"] == RUNNING]
    if run.state != "running" and len(running):
        yield Fact("Live", f"{name_ranks(tuple(running))} may still be running", "warning")


def warnings(run: RunAnalysis, detail: Detail) -> list[Fact]:
    texts = run.info["warnings"][: _MOST_WARNINGS if detail < FULL else None]
    return [Fact("Warning", _one_line(text), "warning", 3) for text in texts]


def layout(run: RunAnalysis) -> str:
    info, hosts = run.info, run.ranks["host"].unique()
    parts = [f"on {hosts[0] if len(hosts) == 1 else plural(len(hosts), 'node')}"]
    if info["launcher"] not in (None, "none", "custom"):
        parts.append(info["launcher"])
    if info["mpi_library"]:  # a version string runs to many lines
        name = re.split(r"[,\n]", info["mpi_library"].strip())[0]
        parts.append(" ".join(name.replace("Version:", "").split()))
    if info["job"]:
        parts.append(f"Slurm job {info['job'].get('job_id')}")
    return ", ".join(parts)


def start(run: RunAnalysis) -> str:
    info = run.info
    user = f" by {info['user']}" if info["user"] else ""
    labels = "".join(f", {key}={value}" for key, value in info["labels"].items())
    return f"{info['start']:%Y-%m-%d %H:%M:%S %Z}{user}{labels}"


def _usage(run: RunAnalysis) -> str:
    ranks, files = run.ranks, run.files[run.files["kind"] != "not-observed"]
    cpu_sec = ranks["cpu_sec"].sum(min_count=1)
    parts = [
        f"{cpu_sec / 3600:,.0f} core-hours" if cpu_sec >= 36_000 else f"CPU {seconds(cpu_sec)}"
    ]
    if ranks["cpu_percent"].notna().any():
        parts[0] += f" ({ranks['cpu_percent'].mean() / 100:.2f} cores a rank)"
    if len(files):
        read, wrote = (size(files[key].sum()) for key in ("bytes_read", "bytes_written"))
        parts.append(f"read {read} from files, wrote {wrote}")
    elif ranks["read_bytes"].notna().any():
        read, wrote = (size(ranks[key].sum()) for key in ("read_bytes", "write_bytes"))
        parts.append(f"{read} in and {wrote} out through files, sockets and pipes")
    return ", ".join(parts)

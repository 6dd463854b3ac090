"""The native functions and the libraries in which the ranks' threads spent their CPU time."""

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.symbols import is_system, is_unnamed, short_name
from hpcprof.store.facts import NATIVE_NOT_OBSERVED
from hpcprof.views.figures import NOT_OBSERVED, count, percent, rank, seconds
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
    Text,
    note,
)
from hpcprof.views.sections import EVERYWHERE, section

_TITLE = "Native code"
_LEAST_SHARE = 0.01  # of the sampled time, for a row in a short table
_LEAST_IN_PYTHON = 0.1  # of a Python program's work, for native code to be worth a short table
_LEAST_SEC = 0.1  # of samples on a rank; less is only the program's start
_PRESENTS = ("native_functions", "libraries", "native_not_observed")
_BY_RANK = ("native_functions_by_rank", "libraries_by_rank", "loaded_libraries")
_STATES = {"work": "work", "mpi": "in MPI", "idle": "spinning"}
_UNNAMED = "A name like library+0x1a0 is a function whose own name was stripped."


@section(125, _PRESENTS, _BY_RANK, shown=EVERYWHERE, is_slow=True)
def native_code(run: RunAnalysis, detail: Detail) -> Section | None:
    blocks = _missing(run, detail)
    spots = hottest(run) if detail < FULL else run.native_functions.query("self_sec > 0")
    if spots.empty:
        return Section(_TITLE, blocks)
    functions = _functions(run, spots, detail)
    blocks.append(functions)
    if detail > GLANCE:
        if functions.frame["function"][: functions.most].map(is_unnamed).any():
            blocks.append(note(_UNNAMED))
        blocks.append(Section("Libraries", [_libraries(run, detail)], "sampled CPU time per rank"))
    n_samples = count(run.native_ranks["samples"].sum())
    return Section(
        _TITLE, blocks, f"CPU time per rank outside MPI and spinning; {n_samples} samples"
    )


def hottest(run: RunAnalysis) -> pd.DataFrame:
    """The functions worth a place in a short view. Python's own work is in "Hot spots"."""
    if (functions := run.native_functions).empty:
        return functions
    native = functions[functions["kind"] == "native"]
    is_worth_it = run.native_ranks["work_sec"].max() >= _LEAST_SEC
    if len(native) < len(functions):
        beyond_python = native["work_share"][~native["library"].map(is_system).astype(bool)].sum()
        is_worth_it &= beyond_python >= _LEAST_IN_PYTHON
    least = min(_LEAST_SHARE, native["share"].max() / 2)
    spots: pd.DataFrame = native[(native["share"] > least) & is_worth_it]
    return spots


def _missing(run: RunAnalysis, detail: Detail) -> list[Block]:
    """A short report gives only a reason that the user did not choose, and can mend."""
    is_fault = bool(run.records.stored_facts(NATIVE_NOT_OBSERVED))
    if not run.native_not_observed or detail < (BRIEF if is_fault else FULL):
        return []
    partly = "partly " if len(run.native_ranks) else ""
    return [Text(f"{partly}{NOT_OBSERVED}: {run.native_not_observed}")]


def _spread(run: RunAnalysis, detail: Detail) -> list[Column]:
    if len(run.native_ranks) < 2:
        return []
    extremes = (Column(name, f"{name}_sec", seconds, detail) for name in ("min", "max"))
    return [*extremes, Column("rank", "max_rank", rank, detail)]


def _functions(run: RunAnalysis, spots: pd.DataFrame, detail: Detail) -> Table:
    frame = spots.assign(time_sec=spots["time_sec"] / len(run.native_ranks), wait_sec=0.0)
    if detail is not FULL:
        frame["function"] = frame["function"].map(short_name)
    most = {GLANCE: 3, PAGE: 10}.get(detail, 6)
    spread = _spread(run, GLANCE)
    # Where room is short, a function's whole name matters more than its library or its least time.
    cells = {key: frame[key][:most].map(len).max() for key in ("function", "library")}
    has_room = cells["function"] + (0 if spread else cells["library"]) <= (41 if spread else 58)
    if not has_room and detail < FULL:
        spread = spread[1:]
    columns = [
        Column("function", "function"),
        Column("library", "library", detail=GLANCE if has_room and not spread else FULL),
        *([Column("starts at", "source", detail=FULL)] if (frame["line"] > 0).any() else []),
        Column("share", "share", percent),
        Column("mean" if spread else "self", "mean_sec", seconds),
        *spread,
        Column("with callees", "time_sec", seconds, FULL),
    ]
    files = frame["file"] if detail is FULL else frame["file"].map(lambda f: f.rpartition("/")[2])
    places = zip(files, frame["line"], strict=True)
    frame["source"] = [f"{file}:{line}" if line > 0 else "" for file, line in places]
    bars = "mean_sec", "wait_sec"
    return Table("native-functions", frame, columns, "function", most, bars=bars)


def _libraries(run: RunAnalysis, detail: Detail) -> Table:
    frame = run.libraries.copy()
    frame[[f"{state}_sec" for state in _STATES]] /= len(run.native_ranks)
    frame["wait_sec"] = frame["mpi_sec"] + frame["idle_sec"]
    if detail < FULL:
        frame = frame[frame["share"] >= _LEAST_SHARE]
    frame["folder"] = frame["path"].map(lambda path: path.rpartition("/")[0])
    columns = [
        Column("library", "library"),
        Column("folder", "folder", detail=FULL),
        Column("share", "share", percent),
        *(
            Column(title, f"{state}_sec", seconds)
            for state, title in _STATES.items()
            if frame[f"{state}_sec"].any()
        ),
        *([Column("mean", "mean_sec", seconds, FULL)] if len(run.native_ranks) > 1 else []),
        *_spread(run, FULL),
    ]
    most = 8 if detail is PAGE else 4
    return Table("libraries", frame, columns, "row", most, bars=("mean_sec", "wait_sec"))

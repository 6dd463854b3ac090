"""`text-io`: numbers are turned into text for files, or back. File calls show little of that."""

import re

import pandas as pd

from hpcprof.analysis.findings.evidence.compute_claims import claim_compute, own_share
from hpcprof.analysis.findings.evidence.where import where
from hpcprof.analysis.findings.finding import Finding, count, numbers, subject
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.analysis.tables.file_summary import summarise
from hpcprof.analysis.work_kinds import FORMATTING, PARSING
from hpcprof.text import format_bytes, format_seconds

# Text that a second of formatting or parsing can account for.
_LEAST_BYTES_PER_SEC, _MOST_BYTES_PER_SEC = 100e3, 1e9
_BINARY = re.compile(r"\.(np[yz]|h5|hdf5?|nc4?|bin|pt|pth|pkl|bp|xtc|trr|dcd|fits|so[.\d]*)$")
_MOST_FILES = 2
# By a library or a program that is loaded: its own way to binary files.
_SETTINGS = {
    "libOpenFOAM": "In OpenFOAM, set `writeFormat binary;` in system/controlDict.",
    "liblammps": "In LAMMPS, end the dump file's name in .bin, or use dump netcdf or h5md.",
    "_multiarray_umath": "In Python, use numpy.save and numpy.load, or h5py.",
    "libgfortran": "In Fortran, open the file with form='unformatted'.",
}


def text_io(run: RunState, steady: Steady) -> Finding | None:
    rows = run.compute_kinds_by_rank
    rows = rows[rows["kind"].isin([FORMATTING, PARSING])]
    sec = rows.groupby("rank")["time_sec"].sum()
    share = sec / run.ranks.set_index("rank")["elapsed_sec"].reindex(sec.index)
    of_own = own_share(run, sec)
    bound = sec[(of_own >= run.thresholds["text_share"]) & (sec >= run.thresholds["min_cost_sec"])]
    if bound.empty:
        return None
    rows = rows[rows["rank"].isin(bound.index)]
    who, by_kind = numbers(rows), rows.groupby("kind")["time_sec"].sum()
    kind = str(by_kind.idxmax())
    if (files := _files(run, who, kind, float(by_kind[kind]))) is None:
        return None  # the text stays in memory, so it is the program's own business
    doing = "formatting numbers as text" if kind == FORMATTING else "parsing text into numbers"
    if by_kind.min() > by_kind.sum() / 4 and len(by_kind) > 1:
        doing = "formatting and parsing text"
    place = run.compute_kinds.set_index("kind")["place"][kind]
    place = f", mostly in {place}" if place else ""
    if not place and of_own[bound.index].min() > 0.5:
        place = where(run, who)  # it was in the interpreter, but is most of the work
    message = (
        f"{subject(who, run.n_ranks)} spent {share[bound.index].mean():.0%} of the run "
        f"({format_seconds(bound.mean())}) on {doing}{place}; {files}"
    )
    advice = (
        "Write a binary format, or write less often."
        if kind == FORMATTING
        else "Convert the input to a binary format once, and read that."
    )
    advice += _setting(run, kind, float(bound.sum()))
    claims, cost_sec = claim_compute(run, bound)
    return Finding("text-io", who, message, advice, cost_sec, claims=claims)


def _setting(run: RunState, kind: str, sec: float) -> str:
    loaded = " ".join(run.loaded_libraries["library"])
    names = [name for name in _SETTINGS if name in loaded]
    if not names:
        return ""
    functions = run.native_functions
    # A BLAS or an MPI loads Fortran's library into programs of any language.
    fortran_sec = functions["time_sec"][functions["library"].str.startswith("libgfortran")].sum()
    applies = {"libgfortran": fortran_sec > sec / 4, "liblammps": kind == FORMATTING}
    return next((f" {_SETTINGS[name]}" for name in names if applies.get(name, True)), "")


def _files(run: RunState, who: tuple[int, ...], kind: str, sec: float) -> str | None:
    """Words for where the text went or came from; None if so much text was never moved."""
    column, verb = ("bytes_written", "wrote") if kind == FORMATTING else ("bytes_read", "read")
    least_bytes, they = sec * _LEAST_BYTES_PER_SEC, "they" if who[1:] else "it"
    rows = run.files[run.files["rank"].isin(who) & run.files["kind"].isin(["file", "pattern"])]
    rows = rows[rows[column] > 0]
    files = summarise(rows) if len(rows) else rows
    is_text = ~files["path"].map(_BINARY.search).astype(bool)
    files = files[is_text & (files[column] <= sec * _MOST_BYTES_PER_SEC)]
    if files[column].sum() >= least_bytes:
        files = files[files[column] >= files[column].max() / 5].nlargest(_MOST_FILES, column)
        named = (_file_words(file, column) for _, file in files.iterrows())
        joint = f" {'to' if kind == FORMATTING else 'from'} "
        return f"{they} {verb} " + " and ".join(joint.join(pair) for pair in named)
    ranks = run.ranks[run.ranks["rank"].isin(who)]
    moved = ranks["write_bytes" if kind == FORMATTING else "read_bytes"].sum()
    seen = run.files[run.files["rank"].isin(who) & (run.files["kind"] != "not-observed")]
    if (rest := moved - seen[column].sum()) < least_bytes:
        return None
    return f"{they} {verb} {format_bytes(rest)} through a pipe, a terminal or unobserved files"


def _file_words(file: pd.Series, column: str) -> tuple[str, str]:
    many = f" ({count(file['files'], 'file')})" if file["files"] > 1 else ""
    return format_bytes(file[column]), f"{file['path']}{many}"

"""A comparison of two runs, as text and as JSON."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict

import pandas as pd

from hpcprof.analysis.across_runs.budget_changes import (
    budget_changes,
    kind_changes,
    library_changes,
)
from hpcprof.analysis.across_runs.compare import (
    EXPLAINING_SHARE,
    Change,
    Comparison,
    explanation,
    speedup,
)
from hpcprof.analysis.across_runs.function_changes import function_changes
from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.symbols import short_name
from hpcprof.text import format_bytes, format_seconds
from hpcprof.views.aligned import UNOBSERVED, shorten, shorten_place
from hpcprof.views.figures import number, plural
from hpcprof.views.model import Block, Column, Fact, Item, Section, Table, Text, note
from hpcprof.views.terminal import file_changes

MOST_PARTS = 15
SHOWN_SHARE = 0.002  # of the longer run's elapsed time; a smaller change is only counted
MOST_FUNCTIONS = 8
# Samples vary by chance, so a function must change by this share, and by this much, to be shown.
FUNCTION_SHARE, FUNCTION_SEC = 0.01, 0.05
_NAME_CELLS = 44  # what the figures of the whole job leave of a line
_WORK = ("region", "other")

_FORMATS: dict[str, Callable[[float], str]] = {
    "s": format_seconds,
    "bytes": format_bytes,
    "samples/s": lambda rate: f"{number(rate)}/s",
    "share": "{:.1%}".format,
}


def as_json(comparison: Comparison, limit: float | None, failed: Sequence[Change | str]) -> str:
    def run(run: RunAnalysis) -> dict[str, object]:
        return {"directory": str(run.directory), "n_ranks": run.n_ranks, "state": run.state}

    def rows(changes: list[Change]) -> list[dict[str, object]]:
        return [asdict(c) | {"relative": c.relative, "failed": c in failed} for c in changes]

    check = {"limit": limit, "passed": not failed, "failures": list(map(_failure, failed))}
    check["notes"] = comparison.core_notes
    document = {
        "a": run(comparison.a),
        "b": run(comparison.b),
        "overall": rows(comparison.overall),
        "budget": rows(budget_changes(comparison)),
        "kinds": rows(kind_changes(comparison)),
        "libraries": rows(library_changes(comparison)),
        "parts": rows(comparison.parts),
        "files": file_changes.rows(comparison),
        "functions": rows(function_changes(comparison)),
        "notes": comparison.notes,
        "result": _result(comparison),
        "check": None if limit is None else check,
    }
    return json.dumps(document, indent=2) + "\n"


def sections(
    comparison: Comparison, limit: float | None, failed: Sequence[Change | str]
) -> list[Section]:
    a, b = comparison.a, comparison.b
    floor_sec = SHOWN_SHARE * max(a.elapsed_sec or 0.0, b.elapsed_sec or 0.0)
    shown = [c for c in comparison.parts if abs(c.difference) >= floor_sec][:MOST_PARTS]
    blocks: list[Block] = [
        Fact(label, f"{run.directory} ({plural(run.n_ranks, 'rank')}, {run.state})")
        for label, run in (("A", a), ("B", b))
    ]
    blocks += [Fact("Note", text, "warning") for text in comparison.notes]
    blocks.append(Fact("Result", _result(comparison), "strong"))
    found = [Section("Runs", blocks)]
    found += _means("Time budget", budget_changes(comparison), "mean over ranks", comparison)
    if shown:
        found.append(_parts(shown, len(comparison.parts) - len(shown)))
    found += _means("Kinds of work", kind_changes(comparison), "mean over ranks", comparison)
    found += _means("Libraries", library_changes(comparison), "own CPU time per rank", comparison)
    if functions := _notable_functions(comparison):
        found.append(_functions(functions[:MOST_FUNCTIONS], len(function_changes(comparison))))
    elif a.native_ranks.empty != b.native_ranks.empty:
        words = f"not observed in {'A' if a.native_ranks.empty else 'B'}, so they are not compared"
        found.append(Section("Native functions", [Text(words)]))
    found += file_changes.sections(comparison, floor_sec)
    rows = [
        [shorten_place(c.name, _NAME_CELLS), _value(c, c.a), _value(c, c.b), _percent(c)]
        for c in comparison.overall
    ]
    found.append(Section("The job", [_table(["", "A", "B", "change"], rows, 1)]))
    if limit is not None:
        verdict = "FAILED: worse" if failed else "Passed: nothing is worse"
        blocks = [Text(f"{verdict} by more than {100 * limit:g}%.", "bad" if failed else "good")]
        blocks += [Item(_failure(failure)) for failure in failed]
        blocks += [Fact("Note", text, "warning") for text in comparison.core_notes]
        found.append(Section("Check", blocks))
    return found


def _table(header: list[str], rows: list[list[str]], n_names: int) -> Table:
    """Each row has a unit of its own, so the figures come here as text."""
    columns = [Column(name, str(i), str if i >= n_names else None) for i, name in enumerate(header)]
    frame = pd.DataFrame(rows, columns=[column.key for column in columns])
    return Table("changes", frame, columns, most=len(rows))


def _parts(shown: list[Change], n_hidden: int) -> Section:
    rows = [["", "", "A", "B", "change", "", "calls"], *map(_part_row, shown)]
    if not any(row[-1] for row in rows[1:]):
        rows = [row[:-1] for row in rows]
    blocks: list[Block] = [_table(rows[0], rows[1:], 2)]
    if n_hidden:
        blocks.append(note(f"({plural(n_hidden, 'smaller change')}; --json has them)"))
    return Section(
        "What changed", blocks, "own work on the busiest rank; waiting as the ranks' mean"
    )


def _means(title: str, changes: list[Change], about: str, comparison: Comparison) -> list[Section]:
    shown = _notable(comparison, changes)[:MOST_FUNCTIONS]
    rows = [[change.name, *_part_row(change)[2:6]] for change in shown]
    return [Section(title, [_table(["", "A", "B", "change", ""], rows, 1)], about)] if rows else []


def _notable_functions(comparison: Comparison) -> list[Change]:
    return _notable(comparison, function_changes(comparison))


def _notable(comparison: Comparison, changes: list[Change]) -> list[Change]:
    longer_sec = max(comparison.a.elapsed_sec or 0.0, comparison.b.elapsed_sec or 0.0)
    least_sec = max(FUNCTION_SHARE * longer_sec, FUNCTION_SEC)
    return [c for c in changes if abs(c.difference) >= least_sec]


def _functions(shown: list[Change], n_changed: int) -> Section:
    rows = [[short_name(change.name), *_part_row(change)[2:6]] for change in shown]
    blocks: list[Block] = [_table(["", "A", "B", "change", ""], rows, 1)]
    if n_hidden := n_changed - len(shown):
        blocks.append(note(f"({plural(n_hidden, 'smaller change')}; --json has them)"))
    return Section("Native functions", blocks, "own CPU time on the rank that has the most")


def _result(comparison: Comparison) -> str:
    is_same = not comparison.parts and all(change.a == change.b for change in comparison.overall)
    if is_same and not comparison.partial_runs:
        return "No change."
    words = _speed(comparison)
    growth = comparison.b.n_ranks / comparison.a.n_ranks
    if growth != 1 and (found := speedup(comparison)):
        factor, basis = found
        words += f" On {growth:.3g} times the ranks, the speed-up by {basis} is {factor:.2f},"
        words += f" a scaling efficiency of {factor / growth:.0%}."
    return words


def _speed(comparison: Comparison) -> str:
    if partial := comparison.partial_runs:
        who = f"{partial[0]} is" if len(partial) == 1 else "both runs are"
        return f"The elapsed times say nothing about speed, because {who} partial."
    elapsed = comparison.overall[0]
    if abs(relative := elapsed.relative or 0.0) < 5e-4:
        return "B took as long."
    words = f"B took {abs(relative):.1%} {'longer' if relative > 0 else 'less time'}"
    words += f" ({_signed(elapsed.difference)})."
    budget = _by_budget(comparison)
    if part := explanation(comparison):
        what = "increase" if relative > 0 else "saving"
        name = f"the work {part.name.strip('()')}" if part.kind == "other" else part.name
        words += f" The main {what} is in {shorten(name, 60)}, {_signed(part.difference)}."
        return words + budget + (_main_function(comparison, part) if part.kind in _WORK else "")
    words += budget
    if named := _main_function(comparison, elapsed):
        return words + named
    return f"{words} No single part explains that." if comparison.parts else words


def _by_budget(comparison: Comparison) -> str:
    """The categories that hold most of the change, and the kind of work if compute leads."""
    elapsed = comparison.overall[0]
    if not _notable(comparison, [elapsed]):
        return ""

    def large(changes: list[Change], whole: Change) -> list[Change]:
        return [c for c in changes if c.difference / whole.difference >= EXPLAINING_SHARE]

    named = []
    known = [change for change in budget_changes(comparison) if change.name != "not-observed"]
    for change in large(known, elapsed)[:2]:
        kinds = large(kind_changes(comparison), change) if change.name == "compute" else []
        within = "".join(f" ({kind.name} {_signed(kind.difference)})" for kind in kinds[:1])
        named.append(f"{change.name} {_signed(change.difference)}{within}")
    return f" In a rank's time budget: {', '.join(named)}." if named else ""


def _main_function(comparison: Comparison, whole: Change) -> str:
    """The native function that changed the most, if that is much of the change in `whole`."""
    for change in _notable_functions(comparison)[:1]:
        if change.difference / whole.difference >= EXPLAINING_SHARE:
            name, amount = shorten(short_name(change.name), 60), _signed(change.difference)
            return f" Of native functions, {name} changed the most, {amount}."
    return ""


def _part_row(change: Change) -> list[str]:
    was, now = change.counts_a, change.counts_b
    return [
        change.name,
        "waiting" if change.kind in ("wait", "mpi") else "work",
        _value(change, change.a),
        _value(change, change.b),
        _signed(change.difference),
        "new" if change.a is None else "gone" if change.b is None else _percent(change),
        _ratio(now / was) if was and now and was != now else "",
    ]


def _failure(failure: Change | str) -> str:
    if isinstance(failure, str):
        return failure
    words = f"{failure.name}: {_value(failure, failure.a)} to {_value(failure, failure.b)}"
    if failure.kind == "region":
        return f"{words}, which adds {failure.regression:.1%} of A's elapsed time"
    return f"{words}, {_percent(failure)}"


def _value(change: Change, value: float | None) -> str:
    return UNOBSERVED if value is None else _FORMATS[change.unit](value)


def _signed(seconds: float) -> str:
    return ("+" if seconds > 0 else "") + format_seconds(seconds)


def _percent(change: Change) -> str:
    if change.relative is None:
        return UNOBSERVED
    if change.unit == "share" and abs(change.difference) >= 5e-4:
        return f"{100 * change.difference:+.1f} points"
    return "0%" if change.unit == "share" else _ratio(1 + change.relative)


def _ratio(ratio: float) -> str:
    if ratio >= 10:
        return f"x{ratio:,.0f}"
    return "0%" if abs(ratio - 1) < 5e-4 else f"{ratio - 1:+.{0 if ratio >= 2 else 1}%}"

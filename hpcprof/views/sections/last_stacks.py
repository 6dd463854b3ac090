"""The stacks of a job that hangs, aborted, crashed or was killed."""

from typing import Any

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.symbols import short_name
from hpcprof.views.figures import rows_of, seconds
from hpcprof.views.model import BRIEF, FULL, GLANCE, PAGE, Block, Detail, Item, Section, more
from hpcprof.views.sections import EVERYWHERE, section

_MOST_STACKS = {GLANCE: 2, BRIEF: 3, PAGE: 32}
_MOST_FRAMES = {GLANCE: 5, BRIEF: 8}
_ABORT = "MPI_Abort"
_GLUE = ("pybind11::", "std::_Function_handler")  # these only pass a call on


@section(42, ("stack_groups",), by_rank=("latest_stacks",), shown=EVERYWHERE)
def last_stacks(run: RunAnalysis, detail: Detail) -> Section | None:
    # After an exception or an exit, the last sample is of the program's way out.
    is_telling = run.hang or (run.end_reason not in (None, "exception", "exit-status"))
    if detail < FULL and not is_telling:
        return None
    groups = rows_of(run.stack_groups)
    blamed = set(run.hang.waits_for if run.hang else ())
    blamed |= set(run.ending.ranks if run.state == "failed" else ())
    groups.sort(key=lambda group: blamed.isdisjoint(group.ranks))
    most = _MOST_STACKS.get(detail, len(groups))
    if detail < FULL and run.state == "failed" and not run.hang:
        shown = [group for group in groups if not blamed.isdisjoint(group.ranks)][:most]
    else:  # the last is the commonest
        shown = groups if len(groups) <= most else [*groups[: most - 1], groups[-1]]
    blocks: list[Block] = [_item(run, group, detail) for group in shown]
    blocks += more(len(groups) - len(shown), "stack", detail) if shown else []
    return Section("Stacks", blocks, "each function is followed by its caller")


def _shortened(group: Any, most: int | None) -> list[str]:
    """The innermost frames. The user's own line is never left out, nor what that line called."""
    inner, *outer = map(short_name, group.frames)
    names = [inner, *(name for name in outer if not name.startswith(_GLUE))]
    if most is None or len(names) <= most:
        return names
    own = short_name(group.own_frame)
    end = names.index(own) + 1 if own in names else 0
    if end <= most:
        return [*names[:most], "..."]
    return [*names[: most - 3], "...", *names[end - 2 : end], *["..."] * (end < len(names))]


def _item(run: RunAnalysis, group: Any, detail: Detail) -> Item:
    names = group.frames if detail is FULL else _shortened(group, _MOST_FRAMES.get(detail))
    who = name_ranks(group.ranks, len(group.ranks) if detail is FULL else 4)
    has_failed = run.state == "failed" and not set(run.ending.ranks).isdisjoint(group.ranks)
    is_old = group.age_sec > 2 * run.ranks["interval_sec"].max()
    is_exact = group.frames[0] == _ABORT or (group.is_blocked and not (has_failed or is_old))
    label = "" if is_exact else ", when last asleep" if group.is_blocked else ", last sample"
    text = f"{who}{label}: {' < '.join(names)}"
    if detail is GLANCE:
        return Item(text, most_lines=2)
    age = f"seen {'up to ' * (group.n_ranks > 1)}{seconds(group.age_sec)} before the"
    words = f"{age} end; it may have failed elsewhere" if has_failed else f"{age} last tick"
    return Item(text, "", 6, words if (has_failed or is_old) and not is_exact else "")

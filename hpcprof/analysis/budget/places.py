"""Each category's places: the lines, functions, call sites, files or nodes that it went to."""

import re

import numpy as np
import pandas as pd

from hpcprof.analysis.budget import categories as c
from hpcprof.analysis.budget.categories import CATEGORIES, budget, held_file_sec, own_finalize_sec
from hpcprof.analysis.grouping import number_groups
from hpcprof.analysis.records import Array, Records, once
from hpcprof.analysis.symbols import short_name
from hpcprof.analysis.tables.file_summary import file_summary
from hpcprof.analysis.tables.native import native_functions
from hpcprof.analysis.tables.own_lines import imports, own_lines
from hpcprof.analysis.tables.ranks import overview
from hpcprof.analysis.tables.waits import delay_summary
from hpcprof.analysis.waiting.samples import FILE, samples, sites
from hpcprof.analysis.waiting.split import split
from hpcprof.text import JOINING_GROUP

ELSEWHERE = "(elsewhere)"
_MOST_PLACES = 20  # of a category
_NEARLY_ALL = 0.8
_CALLERS = re.compile(r"( from |, in region ).*")
Places = dict[str, float]  # seconds, summed over ranks


def places_of(records: Records, category: int) -> Places:
    """The largest first. They add up to the category, with ELSEWHERE last for what has no name."""
    return records.remembered((places_of, category), lambda: _find_places(records, category))


def _find_places(records: Records, category: int) -> Places:
    total_sec = float(budget(records).sec[:, category].sum())
    found, whole_sec = _FINDERS[category](records) if total_sec else ({}, 0.0)
    scale = total_sec / max(whole_sec, sum(found.values()), 1e-12)
    ordered = sorted(found.items(), key=lambda item: -item[1])[:_MOST_PLACES]
    places = {place: sec * scale for place, sec in ordered if place and sec > 0}
    if (rest_sec := total_sec - sum(places.values())) > 1e-6:
        places[ELSEWHERE] = rest_sec
    return places


@once
def budget_places(records: Records) -> pd.DataFrame:
    all_sec = budget(records).sec.sum()
    rows = [
        (name, place, sec, sec / all_sec)
        for category, name in enumerate(CATEGORIES)
        for place, sec in places_of(records, category).items()
    ]
    return pd.DataFrame(rows, columns=["category", "place", "time_sec", "share"])


def sampled_places(records: Records, category: int, ranks: Array | None = None) -> Places:
    """Where the driving threads were seen to compute, sleep, import or collect garbage."""
    table = records.table("activity_places")
    is_chosen = table["doing"] == records.code(CATEGORIES[category])
    rows = table[is_chosen if ranks is None else is_chosen & np.isin(table["rank"], ranks)]
    found = _by_text(records, rows["code"], rows["time_sec"])
    return _summed(list(map(short_name, found)), list(found.values()))


def _by_text(records: Records, codes: Array, sec: Array) -> Places:
    numbers, distinct = pd.factorize(codes)
    return dict(zip(records.texts(distinct), np.bincount(numbers, sec).tolist(), strict=True))


def _summed(names: list[str], seconds: list[float]) -> Places:
    found: Places = {}
    for name, sec in zip(names, seconds, strict=True):
        found[name] = found.get(name, 0.0) + sec
    return found


def _lines(frame: pd.DataFrame, column: str) -> Places:
    frame = frame[frame["file"] != ""]
    spots = frame[["function", "file", "line"]].itertuples(index=False)
    names = [f"{function} ({file.rpartition('/')[2]}:{line})" for function, file, line in spots]
    return _summed(names, frame[column].tolist())


# Each of these gives places, and the time out of which they were found, if that is more.


def _startup(records: Records) -> tuple[Places, float]:
    found = budget(records)
    lines = sampled_places(records, c.STARTUP) or _lines(imports(records), "time_sec")
    scale = found.import_sec.sum() / max(sum(lines.values()), 1e-12)
    places = {f"imports at {line}": sec * scale for line, sec in lines.items() if line}
    places["starting Python"] = found.interpreter_sec.sum()
    places["MPI_Init"] = found.init_sec.sum()
    places[JOINING_GROUP] = found.joining_sec.sum()
    return places, 0.0


def _compute(records: Records) -> tuple[Places, float]:
    sec, activity = budget(records).sec, records.table("activity")
    if activity["sampled_sec"].sum() > sec.sum() / 2:
        return sampled_places(records, c.COMPUTE), sec[:, c.COMPUTE].sum()
    functions, lines = native_functions(records).head(4 * _MOST_PLACES), own_lines(records)
    # An earlier hpcprof counted a line's sleep as work, so the lines serve only if there is little.
    awake_sec = sec[:, [c.COMPUTE, c.QUEUED]].sum()
    is_python = sec[:, c.COMPUTE].sum() / 2 < lines["work_sec"].sum() < awake_sec / _NEARLY_ALL
    if len(functions) and not is_python:
        names = list(map(short_name, functions["function"]))
        return _summed(names, functions["work_share"].tolist()), 1.0
    return _lines(lines, "work_sec"), lines["work_sec"].sum()


def _wait(records: Records) -> tuple[Places, float]:
    rows = delay_summary(records)
    by_place: dict[str, list[tuple[float, float, int]]] = {}
    for row in rows.head(10 * _MOST_PLACES).to_dict("records"):
        place = _CALLERS.sub("", row["place"])
        by_place.setdefault(place, []).append((row["caused_sec"], row["max_sec"], row["max_rank"]))
    places = {}
    for place, ways in by_place.items():
        sec, rank = sum(way[0] for way in ways), ways[0][2]
        is_one = sum(way[1] for way in ways if way[2] == rank) > _NEARLY_ALL * sec
        where = place if place.startswith("before ") else f"in {place}"
        places[f"for {f'rank {rank}' if is_one else 'ranks'} {where}"] = sec
    finalize = budget(records).finalize_sec
    late_sec = (finalize - own_finalize_sec(finalize)).sum()
    places["in MPI_Finalize"] = late_sec
    if records.n_ranks == 1:
        places["in wait=True regions"] = 1.0
    return places, rows["caused_sec"].sum() + late_sec


def _calls(records: Records, sec: Array) -> Places:
    """By call and site. mpi4py's calls have no site, so a Python line that was seen stands in."""
    calls, s = sites(records), samples(records)
    groups, first = number_groups(calls.call, calls.site)
    sums = np.bincount(groups, sec, len(first))
    places: Places = {}
    for group in np.argsort(-sums)[:_MOST_PLACES].tolist():
        call, site = records.texts(np.array([calls.call[first[group]], calls.site[first[group]]]))
        if call == JOINING_GROUP or not sums[group] > 0:
            continue
        if not site:
            seen = np.append(groups == group, False)[s.site] & s.in_call & (s.rows["code"] > 0)
            if seen.any():
                code = np.bincount(s.rows["code"][seen]).argmax()
                site = records.texts(np.array([code]))[0].partition(" from ")[0]
        name = f"{call} at {short_name(site)}" if site else call
        places[name] = places.get(name, 0.0) + sums[group]
    return places


def _transfer(records: Records) -> tuple[Places, float]:
    calls, found, finalize = sites(records), split(records), budget(records).finalize_sec
    sec = (calls.time_sec - np.nan_to_num(found.site_wait_sec)) * (calls.needs != FILE)
    places = {} if budget(records).unsplit_sec.any() else _calls(records, sec)
    places["MPI_Finalize"] = own_finalize_sec(finalize).sum()
    return places, budget(records).sec[:, c.TRANSFER].sum()


def _io(records: Records) -> tuple[Places, float]:
    """Many like files go by their pattern, as in the table of files."""
    whole_sec = budget(records).sec[:, c.IO].sum()
    if not held_file_sec(records).any():
        return {}, whole_sec
    rows = file_summary(records)
    rows = rows[rows["kind"].isin(["file", "pattern"])]
    if len(records.table("loaders")):
        rows = rows[rows["bytes_written"] > rows["bytes_read"]]
    return _summed(rows["path"].tolist(), rows["main_sec"].tolist()), whole_sec


def _loading(records: Records) -> tuple[Places, float]:
    table = records.table("loaders")
    found = _by_text(records, table["place"], table["wait_sec"])
    return {f"the DataLoader at {place}": sec for place, sec in found.items() if place}, 0.0


def _gc(records: Records) -> tuple[Places, float]:
    return sampled_places(records, c.GC), budget(records).sec[:, c.GC].sum()


def _idle(records: Records) -> tuple[Places, float]:
    return sampled_places(records, c.IDLE), budget(records).sec[:, c.IDLE].sum()


def _queued(records: Records) -> tuple[Places, float]:
    ranks = overview(records)
    sec = budget(records).sec[ranks["rank"], c.QUEUED]
    return _summed([f"on node {host}" for host in ranks["host"]], sec.tolist()), 0.0


def _unseen(records: Records) -> tuple[Places, float]:
    found = budget(records)
    unsplit_sec = found.unsplit_sec.sum()
    off_sec = found.sec[:, c.UNSEEN].sum() - unsplit_sec
    return {
        f"wait or transfer: {split(records).why_not}": unsplit_sec,
        "off the CPU, for a reason that was not recorded": off_sec,
    }, 0.0


_FINDERS = (_startup, _compute, _wait, _transfer, _io, _loading, _gc, _idle, _queued, _unseen)

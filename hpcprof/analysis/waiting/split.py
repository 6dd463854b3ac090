"""The exact time in calls, divided into waiting and transfer as its samples are."""

from dataclasses import dataclass

import numpy as np

from hpcprof.analysis.records import Array, Records, once
from hpcprof.analysis.waiting.causes import causes
from hpcprof.analysis.waiting.clocks import clocks
from hpcprof.analysis.waiting.samples import FILE, NOTHING, UNKNOWN, samples, sites
from hpcprof.store import facts
from hpcprof.store.schema import IN_WAIT_REGION
from hpcprof.text import format_seconds

# The split is not given if more than either of these could not be judged.
_MOST_DOUBT_OF_CALLS, _MOST_DOUBT_OF_RUN = 0.5, 0.15
_OFTEN = 10  # samples


@dataclass(frozen=True)
class Split:
    why_not: str | None  # if there is a reason, the waits are NaN
    site_wait_sec: Array  # by row of `sites`; NaN where it is not observed
    weight_sec: Array  # by moment: the time that it stands for, if it is judged
    # By rank, over calls and wait=True regions, without MPI-IO.
    time_sec: Array
    wait_sec: Array
    uncertainty_sec: Array


@once
def split(records: Records) -> Split:
    s, found, calls, n_ranks = samples(records), causes(records), sites(records), records.n_ranks
    spacing_sec, n_sites = s.spacing_ns / 1e9, len(calls.rank)
    counted = s.in_call & (s.site >= 0) & (s.needs != FILE)
    n_seen, n_asked, n_judged, n_waits = (
        np.bincount(s.site[counted & chosen], minlength=n_sites)
        for chosen in (counted, ~found.is_left_out, found.is_judged, found.waits)
    )
    time_sec = np.where(calls.needs == FILE, 0.0, calls.time_sec)
    # A site that no instant fell in is divided as the same call is elsewhere, or as all calls are.
    call = calls.name
    share = np.full(n_sites, n_waits.sum() / max(n_judged.sum(), 1))
    for judged, waits in (
        (np.bincount(call, n_judged)[call], np.bincount(call, n_waits)[call]),
        (n_judged, n_waits),
    ):
        share = np.where(judged > 0, waits / np.maximum(judged, 1), share)
    share[calls.needs == NOTHING] = 0.0
    site_wait_sec = np.where(np.isin(calls.needs, (FILE, UNKNOWN)), np.nan, share * time_sec)

    def by_rank(values: Array) -> Array:
        return np.bincount(calls.rank, values, n_ranks).astype(float)

    in_region = s.rows["kind"] == IN_WAIT_REGION
    weight_sec = np.append(time_sec / np.maximum(n_judged, 1), 0.0)[s.site] * counted
    weight_sec = np.where(in_region, spacing_sec, weight_sec) * found.is_judged
    region_sec, region_wait_sec = (
        np.bincount(s.rank, chosen, n_ranks) * spacing_sec
        for chosen in (in_region, in_region & found.waits)
    )
    calls_sec = by_rank(time_sec)
    doubt_sec = by_rank(time_sec * (n_asked - n_judged) / np.maximum(n_asked, 1))
    # Only one thread is followed, so the calls of others have far fewer samples than their time.
    expected = time_sec / spacing_sec
    is_unseen = (n_seen < expected / 2 - 3 * np.sqrt(expected)) & (calls.needs != NOTHING)
    unseen_sec = by_rank((time_sec - n_seen * spacing_sec) * is_unseen)
    smoothed = (by_rank(n_waits) + 1) / (by_rank(n_judged) + 2)
    error_sec = 2 * calls_sec * np.sqrt(smoothed * (1 - smoothed) / (by_rank(n_judged) + 1))
    wait_sec = by_rank(np.nan_to_num(site_wait_sec)) + region_wait_sec
    # For a site that was often seen and never judged, that would be a guess.
    site_wait_sec[(n_asked >= _OFTEN) & (n_judged == 0)] = np.nan
    # A pool waits outside MPI, so its few calls on a second thread are little of all waiting.
    all_sec = calls_sec + region_sec
    why_not = _why_not(records, all_sec.sum(), doubt_sec.sum(), unseen_sec.sum())
    if why_not:
        site_wait_sec[:], wait_sec[:], weight_sec[:] = np.nan, np.nan, 0.0
    uncertainty_sec = np.minimum(error_sec + doubt_sec + unseen_sec, calls_sec)
    uncertainty_sec += 2 * np.sqrt(region_sec * spacing_sec)
    return Split(why_not, site_wait_sec, weight_sec, all_sec, wait_sec, uncertainty_sec)


def _why_not(records: Records, calls_sec: float, doubt_sec: float, unseen_sec: float) -> str | None:
    found, run_sec = causes(records), records.table("status")["elapsed_sec"].sum()
    if not len(records.table("moment_status")):
        config = (records.fact(facts.JOB) or facts.JobFact()).config or {}
        is_known = "waits" in (config.get("collectors") or {})
        return "switched off" if is_known else "this run was recorded by an earlier hpcprof"
    most_sec = min(_MOST_DOUBT_OF_CALLS * calls_sec, _MOST_DOUBT_OF_RUN * run_sec)
    if doubt_sec + unseen_sec <= most_sec:
        return None if found.is_judged.any() else "no sample has found a rank in a call"
    if unseen_sec > doubt_sec:
        return "much of the time in calls is on other threads than the first one to call MPI"
    s, common = samples(records), clocks(records)
    ahead_ns = common.offset_ns + common.drift * s.at.max() * np.array([[0], [1]])
    apart_sec = (np.ptp(ahead_ns, axis=1).max() + common.uncertainty_ns.max()) / 1e9
    n_unjudged = (s.in_call & ~found.is_judged & ~found.is_left_out & (s.needs != FILE)).sum()
    # Clocks that are far apart leave the ranks few instants in common.
    if found.is_skewed.sum() < n_unjudged / 2 and apart_sec < s.at.max() / 1e10:
        return "too many calls wait for ranks that are unknown, or that have not reported"
    if not common.is_measured.all():
        return "the nodes' clocks could not be compared, as the ranks share too few collectives"
    return (
        f"the nodes' clocks differ by up to {format_seconds(apart_sec)}, which is too much for "
        "calls as short as these; ask for the clocks to be synchronised"
    )

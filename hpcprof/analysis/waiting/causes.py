"""For each moment in a call: whether the rank was waiting, and for whom in the end.

Rank B holds rank A up if A's call needs B, B is somewhere else, and A's call does not end before B
has left that place. If A's call ends earlier, it had all that it needed from B. Where
both have numbered the same collective or the same message, those numbers decide.
"""

from dataclasses import dataclass

import numpy as np

from hpcprof.analysis.grouping import number_groups
from hpcprof.analysis.records import Array, Records, once
from hpcprof.analysis.waiting.clocks import clocks
from hpcprof.analysis.waiting.samples import (
    FILE,
    NOTHING,
    ONE,
    REQUESTS,
    Samples,
    dither,
    samples,
    sites,
)
from hpcprof.store.schema import ANY_PEER, IN_WAIT_REGION, NO_PEER, OUTSIDE, WHOLE_GROUP

_MOST_PAIRS = 3_000_000  # of a moment and a rank that it may wait for; bounds time and memory
_UNUSUAL = 1.3  # a gap so much longer than its like is late by itself
_RECENT_WAITS = 16
_ANY_TAG = 15  # its lowest 4 bits, in both families of MPI


@dataclass(frozen=True)
class Causes:
    """By moment."""

    is_judged: Array  # in a call or a wait=True region, and known to be waiting or not
    is_skewed: Array  # not judged, because the clocks differ by more than the call lasted
    is_left_out: Array  # not judged, because its instant is one more than there is time for
    waits: Array
    root: Array  # where it waits: the moment at the end of the chain; else -1


class _Links:
    """For each moment, the one that may hold it up."""

    def __init__(self, s: Samples, is_large: Array) -> None:
        self.s = s
        # To be held up by one's own large message, which is still on its way, is transfer.
        self.moves_much = s.in_call & np.append(is_large, False)[s.site]
        self.parent = np.full(len(s), -1)
        self.is_sure = np.zeros(len(s), bool)  # else only if the parent is waiting itself
        self.is_unknown = np.zeros(len(s), bool)  # a rank that it may need has not told
        self.kept_share = 1.0  # of the instants
        self.end = np.where(s.rows["is_open"] > 0, np.inf, s.end + 256)  # spans are rounded down

    def expand(
        self, rows: Array, owners: Array, listed_for: Array, listed: Array
    ) -> tuple[Array, Array]:
        """Pair the owner of each of `rows` with all that is listed for it. `listed_for` is sorted.

        Gives the owners' positions, and their partners. If those are too many, whole instants are
        left out, so that the chains at the others stay whole.
        """
        first = np.searchsorted(listed_for, owners)
        counts = np.searchsorted(listed_for, owners, "right") - first
        self.kept_share = min(self.kept_share, _MOST_PAIRS / max(counts.sum(), 1))
        counts[dither(self.s.instant[rows]) > self.kept_share] = 0
        position = np.repeat(np.arange(len(owners)), counts)
        within = np.arange(len(position)) - (np.cumsum(counts) - counts)[position]
        return position, listed[first[position] + within]


@once
def causes(records: Records) -> Causes:
    s = samples(records)
    links, peer = _Links(s, sites(records).is_large), s.rows["peer"]
    may_wait = s.in_call & ((s.needs == ONE) | (s.needs == REQUESTS))
    in_group = may_wait & (peer == WHOLE_GROUP)
    _link_collectives(records, links, np.flatnonzero(in_group))
    _link_pairs(records, links, np.flatnonzero(may_wait & ~in_group))
    in_region = s.rows["kind"] == IN_WAIT_REGION
    _link_regions(links, np.flatnonzero(in_region))
    is_left_out = s.in_call & (dither(np.arange(len(s.grid))) > links.kept_share)[s.instant]
    is_skewed = may_wait & _is_skewed(records, links) & ~is_left_out

    waits = links.is_sure[_last_of(np.where(links.is_sure, -1, links.parent))]
    waits &= ~is_skewed & ~is_left_out
    is_judged = (may_wait | in_region) & ~is_skewed & (waits | ~links.is_unknown)
    is_judged |= s.in_call & (s.needs == NOTHING)
    is_judged &= ~is_left_out
    onward = np.where(waits & waits[links.parent], links.parent, -1)
    _pass_on(s, links.parent, waits, onward, records.n_ranks)
    root = np.where(waits, links.parent[_last_of(onward)], -1)
    return Causes(is_judged, is_skewed, is_left_out, waits, root)


def _last_of(onward: Array) -> Array:
    """The end of each chain. Each pass doubles the reach, and a ring ends anywhere on itself."""
    last = np.where(onward < 0, np.arange(len(onward)), onward)
    moving = np.flatnonzero(onward >= 0)
    for _ in range(len(moving).bit_length()):
        further = last[last[moving]]
        has_moved = further != last[moving]
        last[moving] = further
        moving = moving[has_moved]
    return last


def _link_collectives(records: Records, links: _Links, rows: Array) -> None:
    """The parent is the member that arrives last, of those that arrive before the call ends."""
    s, table = links.s, records.table("groups")
    group, number = s.rows["group"], s.rows["number"]
    key, first = number_groups(s.instant[rows], group[rows], number[rows])
    first = rows[first]
    members = table[table["group"] >> 32 != records.n_ranks]
    members = members[np.argsort(members["group"], kind="stable")]
    # A group of all ranks is listed as 1: a rank that has not got there yet is in it too.
    listed_for = np.append(np.ones(records.n_ranks, np.int64), members["group"])
    listed = np.append(np.arange(records.n_ranks), members["rank"])
    size = group[first] >> 32
    pair_key, rank = links.expand(
        first, np.where(size == records.n_ranks, 1, group[first]), listed_for, listed
    )
    other = s.grid[s.instant[first][pair_key], rank]
    pair_key, other = pair_key[other >= 0], other[other >= 0]
    n_told = np.bincount(pair_key, minlength=len(first))
    links.is_unknown[rows] = (n_told < np.maximum(size, 1))[key]

    ahead = number[other] - number[first][pair_key]
    is_absent = (group[other] != group[first][pair_key]) | (ahead < 0)
    is_inside = (ahead == 0) & s.in_call[other] & (s.rows["peer"][other] == WHOLE_GROUP)
    arrival = np.where(is_absent, s.end[other] + 1, np.where(is_inside, s.begin[other], -np.inf))
    earliest = np.full(len(first), np.inf)
    np.minimum.at(earliest, key, s.at[rows])
    is_late = arrival > earliest[pair_key]
    if not is_late.any():
        return
    # Complex numbers sort by their real part, and then by the other.
    late = pair_key[is_late] + 1j * arrival[is_late]
    order = np.argsort(late)
    late, other = late[order], other[is_late][order]
    found = np.searchsorted(late, key + 1j * np.minimum(links.end[rows], 1e30), "right") - 1
    holds = (found >= 0) & (late[found].real == key) & (late[found].imag > s.at[rows])
    rows, other = rows[holds], other[found[holds]]
    is_with_me = (group[other] == group[rows]) & (s.rows["peer"][other] == WHOLE_GROUP)
    is_with_me &= number[other] < number[rows]
    links.parent[rows], links.is_sure[rows] = other, ~(is_with_me & links.moves_much[other])


def _link_pairs(records: Records, links: _Links, rows: Array) -> None:
    """Point-to-point and one-sided calls. Of several peers, the one that is held longest counts."""
    s, n_ranks, status = links.s, records.n_ranks, records.table("mpi_status")
    peer, posted = s.rows["peer"], s.rows["posted"]
    world, rank_of = np.full(n_ranks, -1), np.full(n_ranks + 1, -1)
    status = status[(status["world_rank"] >= 0) & (status["world_rank"] < n_ranks)]
    world[status["rank"]] = status["world_rank"]
    if len(np.unique(status["world_rank"])) == len(status):  # else there are several worlds
        rank_of[status["world_rank"]] = status["rank"]

    def has_posted(row: Array, rank: Array) -> Array:
        return np.asarray(posted[row] >> (world[rank] - world[s.rank[row]]) % 32 & 1 > 0)

    named = rows[peer[rows] >= 0]
    several = rows[(peer[rows] < 0) | _is_call(records, s, "MPI_Sendrecv")[rows]]
    position, rank = links.expand(several, s.rank[several], *_neighbours(records, rank_of))
    row = several[position]
    is_wanted = (peer[row] == ANY_PEER) | has_posted(row, rank)
    row = np.concatenate([named, row[is_wanted]])
    rank = np.concatenate([rank_of[np.minimum(peer[named], n_ranks)], rank[is_wanted]])
    other = np.where(rank >= 0, s.grid[s.instant[row], rank], -1)
    links.is_unknown[row[other < 0]] = True
    # With no rank to ask, it may wait for one that has sent nothing yet, or for a spawned process.
    has_partner = np.bincount(row, minlength=len(s)) > 0
    links.is_unknown[several[~has_partner[several]]] = True
    row, other = (values[(other >= 0) & (other != row)] for values in (row, other))

    me, its_peer, its_needs = s.rank[row], peer[other], s.needs[other]
    is_with_me = (its_peer == world[me]) | (its_peer == ANY_PEER) | has_posted(other, me)
    is_with_me |= (its_peer == NO_PEER) & (its_needs == NOTHING)  # as in MPI_Mrecv
    is_with_me &= s.in_call[other] & (its_peer != WHOLE_GROUP) & (its_needs != FILE)
    is_behind, is_level = _compare_messages(records, s, row, other, world)
    is_with_me = (is_with_me | is_level) & ~is_behind | is_with_me & links.moves_much[other]
    # It is seen late, by a clock that is behind.
    comes_later = is_with_me & s.in_call[other] & (s.begin[other] > s.at[row])
    until = np.where(comes_later, s.begin[other], s.end[other])
    holds = (until <= links.end[row]) & (until >= s.at[row]) & (comes_later | ~is_level)
    is_sure = (~is_with_me | comes_later)[holds]
    row, other = row[holds], other[holds]
    # A peer that is in a call with this very rank comes last. The last assignment stays.
    order = np.lexsort((until[holds], (its_peer != world[me])[holds], is_sure))
    links.parent[row[order]], links.is_sure[row[order]] = other[order], is_sure[order]


def _compare_messages(
    records: Records, s: Samples, row: Array, other: Array, world: Array
) -> tuple[Array, Array]:
    """Whether the peer has yet to begin its side of a message that the call needs, and whether it
    has begun all. Neither holds unless each rank is one of the other's two latest peers."""
    messages = s.rows["messages"].clip(min=0)
    # These begin or drop messages that the probe does not number.
    unsure = sites(records).rank[sites(records).match("MPI_(Start|Improbe|Cancel|Psend|Precv)")]
    messages[np.isin(s.rank, unsure)] = 0

    def with_peer(own: Array, peer: Array) -> Array:
        who, halves = 0x1000 | world[s.rank[peer]] & 0xFFF, messages[own]
        found = np.where(halves >> 50 == who, halves >> 32, 0)
        return np.where(halves >> 18 & 0x1FFF == who, halves & 0x7FFFFFFF, found)

    mine, its = with_peer(row, other), with_peer(other, row)
    is_pair = (mine > 0) & (its > 0) & ~_is_call(records, s, "MPI_(Probe|Iprobe|Win)")[row]
    # By how many messages this rank's sends, and its receives, are ahead of the peer's.
    sends, receives = ((lead + 16) % 32 - 16 for lead in (mine - (its >> 9), (mine >> 9) - its))
    only_sends = _is_call(records, s, "MPI_([SR]s|S)end$")[row]
    only_receives = _is_call(records, s, "MPI_(Recv|Mprobe)")[row]
    # A small send is done before it is received, so one that came before MPI_Wait may not matter.
    is_behind = (receives > 0) & ~only_sends | (sends > 0) & only_sends

    def is_met(lead: Array, sent: Array, received: Array) -> Array:
        wanted = received >> 14 & 15
        return np.asarray((lead == 0) & ((wanted == sent >> 5 & 15) | (wanted == _ANY_TAG)))

    is_level = only_sends | is_met(receives, its, mine)
    is_level &= only_receives | is_met(sends, mine, its) | (sends < 0) & ~only_sends
    return is_pair & is_behind, is_pair & is_level


def _is_call(records: Records, s: Samples, names: str) -> Array:
    """By moment."""
    return np.asarray(np.append(sites(records).match(names), False)[s.site])


def _neighbours(records: Records, rank_of: Array) -> tuple[Array, Array]:
    """Each rank, sorted, beside each rank that it has sent to or that has sent to it."""
    table, n_ranks = records.table("mpi_peers"), records.n_ranks
    sender, receiver = table["rank"].astype(np.int64), rank_of[table["peer"].clip(-1, n_ranks)]
    sender, receiver = sender[receiver >= 0], receiver[receiver >= 0]
    pairs = np.unique(np.concatenate([sender * n_ranks + receiver, receiver * n_ranks + sender]))
    return pairs // n_ranks, pairs % n_ranks


def _link_regions(links: _Links, rows: Array) -> None:
    """A wait=True region does not say for whom it waits. The ranks that work then share it."""
    s = links.s
    if not len(rows):
        return
    working = np.flatnonzero((s.rows["kind"] == OUTSIDE) & (s.rows["code"] > 0))
    working = working[np.argsort(s.instant[working], kind="stable")]
    first = np.searchsorted(s.instant[working], s.instant[rows])
    counts = np.searchsorted(s.instant[working], s.instant[rows], "right") - first
    chosen = (first + (dither(rows) * counts).astype(int))[counts > 0]
    links.parent[rows[counts > 0]], links.is_sure[rows[counts > 0]] = working[chosen], True


def _is_skewed(records: Records, links: _Links) -> Array:
    """Whether another rank may have taken this instant at a time outside this rank's call."""
    s, common = links.s, clocks(records)
    if not common.clock.any():
        return np.zeros(len(s), bool)
    doubt = common.uncertainty_ns[s.rank]
    earliest, latest = np.full(len(s.grid), np.inf), np.full(len(s.grid), -np.inf)
    np.minimum.at(earliest, s.instant, s.at - doubt)
    np.maximum.at(latest, s.instant, s.at + doubt)
    return np.asarray((earliest[s.instant] < s.begin) | (latest[s.instant] > links.end))


def _pass_on(s: Samples, parent: Array, waits: Array, onward: Array, n_ranks: int) -> None:
    """A sender that does its usual work, but began it late because it waited, is not the cause.

    As far as it waits as much as its receiver does, the chain goes on at one of its recent waits.
    """
    rows = np.flatnonzero(waits & (onward < 0) & s.in_call & (s.rows["peer"] != WHOLE_GROUP))
    rows = rows[s.rows["kind"][parent[rows]] == OUTSIDE]
    if not len(rows):
        return
    waiting = np.flatnonzero(waits & s.in_call)
    n_waits = np.bincount(s.rank[waiting], minlength=n_ranks)
    sender = parent[rows]
    first = np.searchsorted(s.rank[waiting], s.rank[sender])
    n_earlier = np.searchsorted(waiting, sender) - first
    back = (dither(rows + sender) * np.minimum(n_earlier, _RECENT_WAITS)).astype(int)
    earlier = waiting[np.maximum(first + n_earlier - 1 - back, 0)]
    passes = (n_earlier > 0) & (s.rank[parent[earlier]] != s.rank[rows]) & ~is_unusual(s)[sender]
    passes &= dither(rows) * n_waits[s.rank[rows]] < n_waits[s.rank[sender]]
    onward[rows[passes]] = earlier[passes]


def is_unusual(s: Samples) -> Array:
    """By moment: whether its gap is much longer than the mean of the gaps before the same call."""
    length = np.maximum(s.end - s.begin, 256)
    gaps = np.flatnonzero(~s.in_call & (s.site >= 0))
    # Long gaps are sampled more often, so the harmonic mean of the samples is the plain mean.
    size = s.site.max(initial=0) + 2
    inverse = np.bincount(s.site[gaps], 1 / length[gaps], size)
    mean = np.bincount(s.site[gaps], minlength=size) / np.maximum(inverse, 1e-30)
    return np.asarray(length > _UNUSUAL * mean[s.site])

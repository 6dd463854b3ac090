"""The budget by root cause: waiting is charged to the late rank, and to what it was doing."""

from dataclasses import dataclass

import numpy as np

from hpcprof.analysis.budget import categories as c
from hpcprof.analysis.budget.categories import CATEGORIES, budget
from hpcprof.analysis.records import Array, Records, once
from hpcprof.analysis.waiting.causes import causes
from hpcprof.analysis.waiting.samples import FILE, samples, sites
from hpcprof.analysis.waiting.split import split
from hpcprof.store.schema import IN_MPI_INIT, IN_WAIT_REGION
from hpcprof.text import JOINING_GROUP


@dataclass(frozen=True)
class Losses:
    """By rank and category. Together they add up to the time of all ranks."""

    # The rank's own time. Idle time in which its other threads worked counts as compute, and
    # `wait` holds only what no rank is charged with.
    own_sec: Array
    caused_sec: Array  # the waiting of other ranks while it was in that category
    waited_sec: Array  # by rank alone: its own waiting, whoever is charged with it


@once
def losses(records: Records) -> Losses:
    found = budget(records)
    own = found.sec.copy()
    own[:, c.IDLE] -= found.helped_sec
    own[:, c.COMPUTE] += found.helped_sec
    if found.unsplit_sec.any():
        # What the least idle rank spends in calls is taken as transfer, and the rest as waiting.
        least_sec = found.unsplit_sec[found.elapsed_sec > 0].min()
        transfer = np.minimum(found.unsplit_sec, least_sec)
        own[:, c.TRANSFER] += transfer
        own[:, c.WAIT] += found.unsplit_sec - transfer
        own[:, c.UNSEEN] = (own[:, c.UNSEEN] - found.unsplit_sec).clip(min=0)
    waited = own[:, c.WAIT].copy()
    caused = np.zeros_like(own) if split(records).why_not else _from_samples(records, own)
    # No sample tells of the rest, such as the waiting in MPI_Finalize.
    rest_sec, extra = max(waited.sum() - caused.sum(), 0.0), _from_totals(own)
    if extra.any():
        caused += extra * rest_sec / extra.sum()
        rest_sec = 0.0
    own[:, c.WAIT] *= rest_sec / max(waited.sum(), 1e-12)
    return Losses(own, caused, waited)


def _from_totals(own: Array) -> Array:
    """Ranks that wait less than the mean are charged for what they have more of."""
    mean = own[own.any(axis=1)].mean(axis=0) if own.any() else own.sum(axis=0)
    extra = (own - mean).clip(min=0) * (own[:, [c.WAIT]] < mean[c.WAIT])
    extra[:, [c.WAIT, c.TRANSFER, c.STARTUP]] = 0.0
    return np.asarray(extra)


def _from_samples(records: Records, own: Array) -> Array:
    s, root, found = samples(records), causes(records).root, budget(records)
    is_joining = np.append(sites(records).call == records.code(JOINING_GROUP), False)[s.site]
    rows = np.flatnonzero((root >= 0) & ~(is_joining & s.in_call))
    weight, late = split(records).weight_sec[rows], root[rows]
    # A rank's waiting is less the part in which it queued for a core.
    seen = np.bincount(s.rank[rows], weight, records.n_ranks)
    weight = weight * (own[:, c.WAIT] / np.maximum(seen, 1e-12)).clip(max=1)[s.rank[rows]]
    doing, kind = s.rows["doing"][late], s.rows["kind"][late]
    cases = [
        (c.STARTUP, kind == IN_MPI_INIT),
        (c.IO, (s.rows["file"][late] > 0) | (s.in_call[late] & (s.needs[late] == FILE))),
        (c.TRANSFER, s.in_call[late] | (kind == IN_WAIT_REGION)),
        (c.UNSEEN, doing == records.code("off-cpu")),
        *((i, doing == records.code(name)) for i, name in enumerate(CATEGORIES)),
    ]
    category = np.select([is_so for _, is_so in cases], [i for i, _ in cases], c.COMPUTE)
    cells = s.rank[late] * len(CATEGORIES) + category
    caused = np.bincount(cells, weight, own.size).astype(float).reshape(own.shape)

    def move(source: int, target: int, share: Array) -> None:
        moved = caused[:, source] * share.clip(0, 1)
        caused[:, source] -= moved
        caused[:, target] += moved

    # A native program is only seen to be off the CPU. That is divided as its own time is.
    off = np.bincount(s.rank, s.rows["doing"] == records.code("off-cpu"), records.n_ranks)
    told = np.bincount(s.rank, s.rows["doing"] == records.code("idle"), records.n_ranks)
    off_sec = np.maximum(off * s.spacing_ns / 1e9, 1e-12)
    move(c.UNSEEN, c.IDLE, found.sec[:, c.IDLE] / off_sec * (told == 0))
    move(c.UNSEEN, c.COMPUTE, np.ones(len(own)))
    move(c.IDLE, c.COMPUTE, found.helped_sec / np.maximum(found.sec[:, c.IDLE], 1e-12))
    return caused

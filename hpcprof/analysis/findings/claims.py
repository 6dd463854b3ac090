"""Which seconds of the time budget each finding explains. A second goes to one finding only."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from hpcprof.analysis.budget.categories import CATEGORIES, COMPUTE
from hpcprof.analysis.budget.losses import Losses
from hpcprof.analysis.findings.finding import Claim, Finding
from hpcprof.analysis.records import Array

_FOLLOWS = 0.6  # a finding is left out if earlier ones explain this much of what it rests on
_LOST = tuple(name for name in CATEGORIES if name not in ("compute", "startup"))


def _of(*categories: str, own: bool = True, explains: bool = True) -> tuple[Claim, ...]:
    return tuple(Claim(name, own=own, explains=explains) for name in categories)


_WAITED_FOR = _of(*CATEGORIES[1:], own=False)
_STANDING = (*_of(*_LOST, explains=False), *_of("compute", own=False, explains=False))

# The order in which findings take their seconds: causes come before their effects. Beside each
# kind is what it claims on its own ranks, unless the finding brings `claims` of its own.
ORDER: dict[str, tuple[Claim, ...]] = {
    "hang": (),
    "launcher-mismatch": (*_WAITED_FOR, *_of("wait", "transfer")),
    "small-files": (),
    "data-loading": _of("data-loading"),
    "idle-gpu": _STANDING,
    "gc-pauses": _of("gc"),
    "text-io": (),
    "io-bound": (),
    "pickling": (),
    "binding": _of("queued"),
    "oversubscribed": (*_of("queued"), *_of("data-loading", explains=False)),
    "idle-ranks": (),
    "straggler": _WAITED_FOR,
    "moving-straggler": _WAITED_FOR,
    "imbalance": _WAITED_FOR,
    "reference-blas": (),
    "idle-cpus": _STANDING,
    "small-messages": _of("transfer"),
    "communication-bound": _of("transfer"),
    "contended": (),
}


class Unclaimed:
    """The seconds that no finding has taken yet: by own or caused, by rank and by category."""

    def __init__(self, losses: Losses) -> None:
        self._all = np.stack([losses.own_sec, losses.caused_sec])
        self.left: Array = self._all.copy()

    @property
    def lost(self) -> Array:
        """By rank and category, what is left but for the ranks' own computing."""
        lost: Array = self.left.sum(axis=0)
        lost[:, COMPUTE] = self.left[1, :, COMPUTE]
        return lost

    def settle(self, findings: Iterable[Finding]) -> list[Finding]:
        """Give each finding its seconds, and leave out those that only follow from others."""
        place = {kind: i for i, kind in enumerate(ORDER)}
        ordered = sorted(findings, key=lambda found: place.get(found.kind, len(place)))
        return [kept for found in ordered if (kept := self._take(found))]

    def _take(self, finding: Finding) -> Finding | None:
        claims = finding.claims or ORDER.get(finding.kind, ())
        rests_on, wanted = np.zeros_like(self.left), np.zeros_like(self.left)
        for claim in claims:
            ranks, category = list(claim.ranks or finding.ranks), CATEGORIES.index(claim.category)
            share = np.full(len(ranks), claim.share)
            if claim.most_sec is not None:
                held_sec = self._all[0, ranks, category]
                share = np.minimum(share, claim.most_sec / np.maximum(held_sec, 1e-12))
            for layer in [0] * claim.own + [1] * claim.caused:
                cells = layer, ranks, category
                rests_on[cells] += self._all[cells] * share
                wanted[cells] += self._all[cells] * share * claim.explains
        taken = np.minimum(wanted, self.left)
        if (rests_on - np.minimum(rests_on, self.left)).sum() > _FOLLOWS * rests_on.sum():
            return None
        self.left -= taken
        cost_sec = finding.cost_sec * (float(taken.sum() / wanted.sum()) if wanted.any() else 1.0)
        return replace(finding, cost_sec=cost_sec, claimed_sec=float(taken.sum()))

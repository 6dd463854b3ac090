"""Declaring what a rank will allocate, and warning early if the node cannot hold it."""

import contextlib
import sys

from hpcprof.measure.api.estimate import HasMemoryEstimate, MemoryEstimate, as_estimate
from hpcprof.measure.runtime import channel, link
from hpcprof.native._timer import rss_bytes
from hpcprof.store import facts
from hpcprof.system.limits import memory_limit
from hpcprof.text import format_bytes

_MAX_TEXT_CHARS = 4000

_declared: facts.Estimate | None = None


def declare_memory(estimate: MemoryEstimate | HasMemoryEstimate) -> None:
    """Record what this rank will hold, for the report to set beside its real peak.

    A later call replaces an earlier one. If the ranks of this node, each holding as much, will
    not fit the node's limit, the first of them says so on stderr.
    """
    global _declared
    estimate = as_estimate(estimate)
    _declared = facts.Estimate(
        estimate.per_rank, _shortened(str(estimate)), estimate.is_lower_bound, rss_bytes()
    )
    _send()
    limit_bytes = link.settings.memory_limit_bytes or memory_limit()[0]
    n_ranks = link.settings.local_size or 1
    if link.settings.local_rank == 0 and estimate.per_rank * n_ranks > limit_bytes:
        _warn(estimate, n_ranks, limit_bytes)


def _send(_address: str | None = None) -> None:
    if _declared is not None:
        channel.send_fact(facts.ESTIMATE, _declared)


def _shortened(text: str) -> str:
    if len(text) <= _MAX_TEXT_CHARS:
        return text
    head = text[:_MAX_TEXT_CHARS].rpartition("\n")[0]
    return "\n".join((head, "...", text.rpartition("\n")[2]))


def _warn(estimate: MemoryEstimate, n_ranks: int, limit_bytes: int) -> None:
    need = ("at least " if estimate.is_lower_bound else "") + format_bytes(
        estimate.per_rank * n_ranks
    )
    if n_ranks > 1:
        need += f" for {n_ranks} ranks of {format_bytes(estimate.per_rank)}"
    fitting = limit_bytes // estimate.per_rank
    fix = f"run at most {fitting} per node" if fitting else "hold less on each rank"
    # Not warnings.warn, which a program's filters can turn into an exception.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(
            f"hpcprof: warning: the memory estimate is {need}, over this node's limit of "
            f"{format_bytes(limit_bytes)}; {fix}, or ask for more memory\n"
        )
        sys.stderr.flush()  # the next thing may be the kernel's SIGKILL


link.on_join(_send)  # a Session may open after the declaration

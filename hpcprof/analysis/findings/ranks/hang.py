"""`hang`: ranks that wait for something that is not coming. analysis/state/hang.py finds them."""

from hpcprof.analysis.findings.finding import Claim, Finding
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.state.run_state import RunState

_STUCK_IN = ("compute", "wait", "transfer", "io", "data-loading", "idle", "queued", "not-observed")
_ADVICE = {
    "deadlock": "Make every rank call the same collectives in the same order, and give each "
    "receive its send.",
    "idle": "See what holds up {}: a lock, input, or a file system that does not answer.",
    "gone": "See why {} stopped. srun --kill-on-bad-exit ends the rest when a rank fails.",
}
_DDP_ADVICE = (
    "Every rank must run as many backward passes as the others. Give each as many batches, as a "
    "DistributedSampler does, or put the loop in `with model.join():`."
)


def hang(run: RunState) -> Finding | None:
    """Its ranks are those that the rest wait for, as with a straggler."""
    if (found := run.hang) is None:
        return None
    ranks = found.waits_for or found.ranks
    advice = _ADVICE[found.kind].format(name_ranks(ranks))
    if "(DDP)" in found.message and found.kind == "deadlock":
        advice = _DDP_ADVICE
    if run.is_live:
        advice = f"Cancel the job. {advice}"
    everyone = tuple(run.ranks["rank"].tolist())
    stuck_sec = 2 * found.for_sec  # some ranks may have stopped well before the last
    claims = tuple(Claim(c, everyone, most_sec=stuck_sec, own=c != "compute") for c in _STUCK_IN)
    return Finding("hang", ranks, found.message, advice, found.for_sec, claims=claims)

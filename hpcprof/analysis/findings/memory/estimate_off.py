"""`estimate-off`: a declared memory estimate that is far from the real peak."""

from hpcprof.analysis.findings.finding import Finding, numbers, subject
from hpcprof.analysis.state.run_state import RunState
from hpcprof.store.facts import ESTIMATE
from hpcprof.text import format_bytes

_MOST_BASELINE_BYTES = 1 << 30  # more than this, held before the declaration, is the program's data


def estimate_off(run: RunState) -> Finding | None:
    memory, limits = run.memory, run.thresholds
    estimate, peak = memory["estimate_bytes"], memory["peak_bytes"]
    ratio, slack = limits["estimate_ratio"], limits["estimate_slack_bytes"]
    # No estimate counts the interpreter and its libraries, which were there when it was declared.
    held = {rank: fact.held_bytes for rank, fact in run.records.facts(ESTIMATE).items()}
    kept = (memory["private_peak_bytes"] + memory["shared_bytes"]).clip(upper=peak).fillna(peak)
    own = kept - memory["rank"].map(held).astype(float).clip(upper=_MOST_BASELINE_BYTES)
    too_low = (own > ratio * estimate) & (own > estimate + slack) & ~memory["is_lower_bound"]
    too_high = (estimate > ratio * peak) & (estimate > peak + slack) & (run.state == "complete")
    # An estimate may count mapped files, but need not.
    off = memory.assign(peak_bytes=kept)[too_low] if too_low.any() else memory[too_high]
    if off.empty:
        return None
    worst = off.iloc[int((off["peak_bytes"] - off["estimate_bytes"]).abs().argmax())]
    ranks = numbers(off)
    message = (
        f"{subject(ranks, run.n_ranks)} declared {format_bytes(worst['estimate_bytes'])} "
        f"but peaked at {format_bytes(worst['peak_bytes'])}"
    )
    advice = (
        "Add what the estimate leaves out, such as temporaries and copies, before relying on it."
        if too_low.any()
        else "Check its shapes: they are one rank's. Pages that are never written take no memory."
    )
    return Finding("estimate-off", ranks, message, advice, 0.0)

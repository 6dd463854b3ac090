"""`communication-bound` without MPI: even the busiest rank spends its time in torch.distributed."""

import pandas as pd

from hpcprof.analysis.findings.evidence.cores import disturbance
from hpcprof.analysis.findings.finding import Finding, numbers
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.store.facts import NCCL
from hpcprof.text import DDP_REDUCTION, JOINING_GROUP, format_bytes, format_seconds

_DDP_ADVICE = (
    "Do more work for each reduction: use a larger batch, or add up the gradients of several "
    "batches in `model.no_sync()`. Or send less, with DDP's `fp16_compress_hook`."
)
_NO_SYNC_ADVICE = (
    "If you add up the gradients of several batches, run all but the last in `with "
    "model.no_sync():`, both forward and backward. If you have several models, wrap them in one."
)
_MANY_PER_STEP = 3  # two may be of two models
_ADVICE = "Reduce several tensors in one call, or less often, or give each rank more work."


def reductions(run: RunState, steady: Steady) -> Finding | None:
    if not len(run.records.table("torch_calls")) or len(run.ranks) < 2 or run.records.fact(NCCL):
        return None
    limits, calls = run.thresholds, run.collective_summary.dropna(subset="mean_sec")
    open_sec = run.collective_positions["open_sec"].max()
    if open_sec > steady.span_sec / 2:
        return None  # if anything, a hang in the making
    in_calls = min(run.collectives["time_sec"].sum() / max(run.ranks["wait_sec"].sum(), 1e-9), 1.0)
    # What the least idle rank waits is no imbalance.
    lost = (1 - steady.working.max(axis=0)) * in_calls
    seen = float(lost.mean())
    # Gloo's threads send, and their wait for a core looks like transfer. Load does not add to
    # their CPU time, so that much is certain.
    threads = run.threads
    sending_sec = threads["cpu_sec"][threads["name"].str.contains("gloo")].sum() / len(run.ranks)
    trusted = min(seen, max(seen - disturbance(steady), sending_sec / steady.span_sec))
    # Where the late rank changes from step to step, all ranks wait, and not for the network.
    if (transfer_sec := run.waits["transfer_sec"].mean()) >= 0:
        trusted = min(trusted, transfer_sec / steady.span_sec)
    work = (1 - seen) * (1 - float(steady.delay.min()))
    share = min(seen, trusted / max(trusted + work, 1e-9))
    calls = calls[calls["call"] != JOINING_GROUP]
    # Reductions between two optimizer steps are needless, so less of them is worth a finding.
    per_step = _reductions_per_step(run, calls)
    is_needless = per_step >= _MANY_PER_STEP
    least = limits["communication_share"] / (2 if is_needless else 1)
    is_slight = seen * steady.span_sec < limits["min_cost_sec"]
    if calls.empty or share < least or lost.min() < least / 2 or is_slight:
        return None
    call = calls.iloc[0]
    message = (
        f"even the busiest rank spent {seen:.0%} of the run in torch.distributed; the most went to "
        f"{call['call']} at {call['site']}: {call['counts'] / call['n_ranks']:,.0f} calls of "
        f"{format_bytes(call['bytes_sent'] / max(call['counts'], 1))} in "
        f"{format_seconds(call['mean_sec'])} a rank"
    )
    advice = _DDP_ADVICE if call["call"] == DDP_REDUCTION else _ADVICE
    cost_sec = seen * steady.span_sec
    if is_needless:
        message += f", {per_step:,.0f} for each step of the optimizer"
        advice, cost_sec = _NO_SYNC_ADVICE, cost_sec * (1 - 1 / per_step)
    return Finding("communication-bound", numbers(run.ranks), message, advice, cost_sec)


def _reductions_per_step(run: RunState, calls: pd.DataFrame) -> float:
    """DDP's, for each step of the optimizer; 0 unless they are the costliest call."""
    n_steps = run.records.table("steps")["optimizer_steps"].sum()
    if calls.empty or calls["call"].iloc[0] != DDP_REDUCTION or n_steps < 2 * len(run.ranks):
        return 0.0
    return float(calls["counts"].iloc[0] / n_steps)

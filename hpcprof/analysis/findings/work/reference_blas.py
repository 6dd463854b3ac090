"""`reference-blas`: matrices are multiplied by Netlib's plain loops, and not by a tuned library.

A tuned dgemm only hands the work to its kernels. So the sign is time in `dgemm_` itself, which
also finds a copy that was compiled into the program.
"""

from hpcprof.analysis.findings.evidence.compute_claims import claim_compute, own_share
from hpcprof.analysis.findings.finding import Finding, numbers, subject
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.text import format_seconds

_MATRIX_ROUTINES = r"[sdcz](?:gemm|symm|hemm|syr2?k|her2?k|trmm|trsm)_$"
_TUNED = r"lib(?:scipy_)?(?:openblas|mkl|blis|flexiblas|sci_|armpl|nvpl|essl|[st]?atlas)"
_SAVED = 0.75  # a tuned library is at least four times as fast, but for tiny matrices


def reference_blas(run: RunState, steady: Steady) -> Finding | None:
    functions = run.native_functions
    plain = functions[functions["function"].str.match(_MATRIX_ROUTINES).astype(bool)]
    plain = plain[~plain["library"].str.match(_TUNED).astype(bool)]
    if not plain["self_sec"].sum() >= run.thresholds["min_cost_sec"]:
        return None
    rows = run.native_functions_by_rank
    rows = rows[rows["function"].isin(plain["function"]) & rows["library"].isin(plain["library"])]
    ranks = run.native_ranks.set_index("rank")
    # Of several threads that call it side by side, the main one's part is on the clock.
    sec = rows.groupby("rank")["self_sec"].sum() * ranks["main_work_sec"] / ranks["work_sec"]
    share = sec / run.ranks.set_index("rank")["elapsed_sec"]
    bound = sec[own_share(run, sec) >= run.thresholds["blas_share"]]
    if not _SAVED * bound.max() >= run.thresholds["min_cost_sec"]:
        return None
    who, hottest = numbers(bound.reset_index()), plain.iloc[0]
    path = run.libraries.set_index("library")["path"].get(hottest["library"], hottest["library"])
    message = (
        f"{subject(who, run.n_ranks)} spent {share[bound.index].mean():.0%} of the run "
        f"({format_seconds(bound.mean())}) in matrix routines such as {hottest['function']} of "
        f"{path}, which is the unoptimised reference BLAS"
    )
    advice = (
        "Load or link a tuned BLAS, such as OpenBLAS, BLIS or MKL. The time at stake assumes that "
        "it is four times as fast; for large matrices it is often more."
    )
    # A faster library does not mend a poor balance, so the waiting is left to other findings.
    claims = tuple(one for one in claim_compute(run, _SAVED * bound)[0] if one.own)
    cost_sec = _SAVED * float(bound.max())
    return Finding("reference-blas", who, message, advice, cost_sec, claims=claims)

"""`launcher-mismatch`: every rank is alone in an MPI world of one."""

from hpcprof.analysis.findings.finding import Finding
from hpcprof.analysis.state.run_state import RunState
from hpcprof.store.facts import LAUNCHER_MISMATCH


def launcher_mismatch(run: RunState) -> Finding | None:
    texts = run.records.facts(LAUNCHER_MISMATCH)
    if not texts:
        return None
    message, _, fix = str(next(iter(texts.values()))).partition("; ")
    advice = f"{fix[:1].upper()}{fix[1:]}." if fix else "Use the launcher of the program's MPI."
    return Finding("launcher-mismatch", tuple(texts), message, advice, run.elapsed_sec or 0.0)

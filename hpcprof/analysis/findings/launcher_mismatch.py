"""`launcher-mismatch`: every rank is alone in an MPI world of one."""

from typing import TYPE_CHECKING

from hpcprof.analysis.findings.finding import Finding

if TYPE_CHECKING:
    from hpcprof.analysis.run import RunAnalysis


def launcher_mismatch(run: "RunAnalysis") -> Finding | None:
    texts = run.facts("launcher_mismatch")
    if not texts:
        return None
    message, _, fix = str(next(iter(texts.values()))).partition("; ")
    advice = f"{fix[:1].upper()}{fix[1:]}." if fix else "Use the launcher of the program's MPI."
    return Finding("launcher-mismatch", tuple(texts), message, advice, run.elapsed_sec or 0.0)

"""Whether the job would cost fewer core-hours on fewer ranks."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.text import format_seconds
from hpcprof.views.figures import plural
from hpcprof.views.model import FULL, Block, Code, Detail, Section, Text, note
from hpcprof.views.sections import section

_OF_SIZE = ("unexplained", "communication-bound")  # findings that fewer ranks may mend


@section(189, ("job_size",))
def job_size(run: RunAnalysis, detail: Detail) -> Section | None:
    size = run.job_size
    has_cause = any(found.cost_sec and found.kind not in _OF_SIZE for found in run.findings)
    if not size or not ((size.is_advised and not has_cause) or run.info["job"] or detail >= FULL):
        return None
    words = (
        f"On {plural(size.n_ranks, 'rank')}, expect {format_seconds(size.elapsed_sec)} instead of "
        f"{format_seconds(run.elapsed_sec or 0.0)}, and {size.saved_share:.0%} fewer core-hours."
    )
    if size.is_held_by_memory:
        words += f" {'Still fewer' if size.is_advised else 'But they'} may not fit in memory."
    elif not size.is_advised:
        words = f"Fewer ranks would save little. {words}"
    blocks: list[Block] = [Text(words)]
    remarks = [f"This assumes that {size.assumption}."]
    if size.is_advised and run.info["job"]:
        blocks.append(Code(size.lines, "strong"))
        remarks.append("The lines below are for the present size.")
    if size.is_advised and has_cause:
        remarks.append("Mend the findings first, as that changes the answer.")
    return Section("Size", [*blocks, note(" ".join(remarks))])

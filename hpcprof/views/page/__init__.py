"""The report as one HTML page."""

import shlex
from typing import Any

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.aligned import shorten
from hpcprof.views.figures import number, percent, plural, rows_of, size
from hpcprof.views.model import BRIEF, PAGE
from hpcprof.views.page.document import document
from hpcprof.views.sections import Source, build, job, scalars


def render(source: Source) -> str:
    # The heading sums the job up, so its section can come last.
    sections = sorted(build(source, PAGE), key=lambda section: section.title == "Job")
    if not isinstance(source, RunAnalysis):
        return document(source.path.name, sections)
    title = source.info["program"] or source.directory.resolve().name
    return document(title, sections, _heading(source), source.info["hosts"])


def _heading(run: RunAnalysis) -> dict[str, Any]:
    figures = {"parallel efficiency": percent(run.efficiency.parallel)} if run.efficiency else {}
    if run.memory["peak_bytes"].notna().any():
        label = "peak memory" + (" a rank" if run.n_ranks > 1 else "")
        figures[label] = size(run.memory["peak_bytes"].max())
    for phase in rows_of(run.rates.dropna(subset="sustained_rate").nlargest(1, "time_sec")):
        figures[f"samples/s in {shorten(phase.phase, 40)}"] = number(phase.sustained_rate)
    details = []
    if len(run.ranks):
        details = [f"{plural(run.n_ranks, 'rank')} {job.layout(run)}", f"started {job.start(run)}"]
    return {
        "state": run.state,
        "state_words": job.state(run).text,
        "command": shlex.join(run.info["command"] or []),
        "details": details,
        "alerts": [*job.troubles(run), *job.warnings(run, BRIEF), *scalars.not_finite(run, 1)],
        "figures": figures,
    }

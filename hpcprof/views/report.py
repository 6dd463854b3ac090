"""The terminal report: its sections, in order. One that has nothing to say is left out."""

from collections.abc import Callable

from hpcprof.analysis.monitor_file import MonitorFile
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views import report_details as details
from hpcprof.views import report_findings as advice
from hpcprof.views import report_job as job
from hpcprof.views import report_summary as summary
from hpcprof.views.terminal import Section

# Each takes the run, and whether to leave its tables uncut.
SECTIONS: tuple[Callable[[RunAnalysis, bool], Section | None], ...] = (
    advice.findings,
    job.job,
    job.traceback,
    job.places,
    summary.efficiency,
    summary.call_tree,
    summary.memory,
    summary.rates,
    details.mpi,
    details.mpi_sites,
    details.hot_spots,
    details.cprofile,
    details.region_entries,
    details.scalars,
    details.tasks,
    details.gpus,
    job.ranks,
    advice.submission,
    details.own_cost,
)


def sections(source: RunAnalysis | MonitorFile, *, uncut: bool = False) -> list[Section]:
    """Pass these to `terminal.show`, or to `terminal.lay_out` for their lines."""
    if isinstance(source, MonitorFile):
        found = [details.monitor_operations(source, uncut), details.tasks(source, uncut)]
    else:
        found = [make(source, uncut) for make in SECTIONS]
    return [section for section in found if section]

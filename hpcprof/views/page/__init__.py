"""The report as one HTML page that needs no network. A section with no data is left out."""

from collections.abc import Callable

from hpcprof.analysis.monitor_file import MonitorFile
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.page import efficiency, job, memory, mpi, regions, series, timeline
from hpcprof.views.page.blocks import Heading, Section
from hpcprof.views.page.document import document

SECTIONS: tuple[Callable[[RunAnalysis], Section | None], ...] = (
    job.findings,
    job.traceback,
    job.places,
    efficiency.efficiency,
    timeline.timeline,
    regions.call_tree,
    regions.flame_graph,
    regions.hot_spots,
    mpi.mpi,
    memory.memory,
    series.rates,
    series.scalars,
    series.tasks,
    job.gpus,
    job.ranks,
    job.submission,
    job.job,
)


def render(source: RunAnalysis | MonitorFile) -> str:
    if isinstance(source, MonitorFile):
        heading = Heading(source.path.name)
        found = [regions.monitor_operations(source), series.tasks(source)]
    else:
        heading, found = job.heading(source), [make(source) for make in SECTIONS]
    return document(heading, [section for section in found if section])

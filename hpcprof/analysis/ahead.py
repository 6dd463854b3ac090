"""Working out parts of a very large run's report on a second core, before they are asked for."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from hpcprof.analysis.records import Records
from hpcprof.analysis.tables.regions import call_tree
from hpcprof.analysis.tables.series import resources_outline

_MANY_RANKS = 8192  # with fewer, numpy's calls are too short to run side by side


@contextlib.contextmanager
def working_ahead(records: Records) -> Iterator[None]:
    """These need nothing of the waiting, which is the longest part. If one fails, it fails again
    for the one who asks for it."""
    with ThreadPoolExecutor(1) as pool:
        if records.is_final and records.n_ranks >= _MANY_RANKS:
            for work_out in (call_tree, resources_outline):
                pool.submit(work_out, records)
        yield

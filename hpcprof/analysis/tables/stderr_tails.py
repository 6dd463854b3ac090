"""The last lines of the job's stderr."""

import pandas as pd

from hpcprof.analysis.records import Records, reader
from hpcprof.store.facts import STDERR_TAIL, StderrTail


@reader
def stderr_tails(records: Records) -> pd.DataFrame:
    """Each rank that ended badly and could read the job's stderr: rank, the file's path, and the
    text of its last lines at that moment. Other ranks may have written some of them."""
    rows = [(rank, *tail) for rank, tail in records.facts(STDERR_TAIL).items()]
    return pd.DataFrame(rows, columns=["rank", *StderrTail._fields])

"""The threads of each rank."""

import pandas as pd

from hpcprof.analysis.records import Records, reader


@reader
def threads(records: Records) -> pd.DataFrame:
    """Every thread of every process of a rank: rank, pid, tid, name, cpu_sec, and queued_sec, the
    time for which it was ready to run but had no core."""
    return records.frame("threads")

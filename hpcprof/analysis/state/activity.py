"""What each rank did lately, from the ends of its resource series."""

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Records, observed
from hpcprof.store.columns import rows_where


def recent(records: Records, ranks: pd.DataFrame, window_sec: float) -> pd.DataFrame:
    """By rank: its last point's rss_bytes and private_bytes, and how the rest changed, per second.

    The change is since_sec, the newest point at least `window_sec` before the last, or else NaN.
    """
    points = records.take_columns("resources")  # the largest table, of which few rows are needed
    rank, elapsed_sec = points["rank"], points["elapsed_sec"]
    end_sec = np.full(records.n_ranks, -np.inf)
    np.maximum.at(end_sec, rank, elapsed_sec)
    older = np.flatnonzero(elapsed_sec <= end_sec[rank] - window_sec)
    start_sec = np.full(records.n_ranks, -np.inf)
    np.maximum.at(start_sec, rank[older], elapsed_sec[older])

    def totals_at(when_sec: np.ndarray) -> pd.DataFrame:
        rows = rows_where(points, elapsed_sec == when_sec[rank])
        frame = pd.DataFrame(
            {
                "elapsed_sec": rows["elapsed_sec"],
                "rss_growth": observed(rows["rss_bytes"]),
                "private_growth": observed(rows["private_bytes"]),
                "shared_growth": observed(rows["shared_bytes"]),
                "cpu": rows["cpu_sec"],
                "queued": rows["runnable_sec"],
                "wait": rows["wait_sec"],
                "gpu": rows["gpu_busy_sec"],
                "io_bytes": observed(rows["read_bytes"]) + observed(rows["write_bytes"]),
            },
            index=rows["rank"].astype(np.int64),
        )
        return frame[~frame.index.duplicated()].reindex(ranks["rank"])

    last, earlier = totals_at(end_sec), totals_at(start_sec)
    change = last - earlier
    rates = change.div(change.pop("elapsed_sec"), axis=0)
    held = {"rss_bytes": last["rss_growth"], "private_bytes": last["private_growth"]}
    return rates.assign(**held, since_sec=earlier["elapsed_sec"])

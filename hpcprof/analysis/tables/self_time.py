"""The time that a region spent itself, outside its children, split into work and waiting."""

import pandas as pd


def own_time(operations: pd.DataFrame) -> pd.DataFrame:
    """Per rank and call path: rank, node, parent, path, is_wait, counts, time_sec, wait_sec,
    self_sec and own_wait_sec. Waiting that was not observed counts as none."""
    rows = operations.groupby(["rank", "node"], sort=False).agg(
        parent=("parent", "first"),
        is_wait=("is_wait", "max"),
        counts=("counts", "sum"),
        time_sec=("time_sec", "sum"),
        wait_sec=("wait_sec", "sum"),
        self_sec=("self_sec", "sum"),
    )
    in_children = operations.groupby(["rank", "parent"])["wait_sec"].sum()
    in_children = in_children.rename_axis(["rank", "node"]).reindex(rows.index, fill_value=0.0)
    rows["own_wait_sec"] = (rows["wait_sec"] - in_children).clip(0, rows["self_sec"])
    rows = rows.reset_index()
    rows["path"] = rows["node"].map(operations.drop_duplicates("node").set_index("node")["path"])
    return rows

"""The rows of the native trees, each with the Python line that it hangs below."""

from typing import NamedTuple

import numpy as np

from hpcprof.analysis.grouping import find_rows
from hpcprof.analysis.records import Array, Records, once
from hpcprof.analysis.tables.native import frame_labels, labels_of
from hpcprof.store.schema import OWN_CODE, UNKNOWN_LINE


class Paths(NamedTuple):
    """Each array has an entry for each row of `table`."""

    table: Array
    labels: Array
    parent: Array  # a place in the table, or -1
    is_line: Array  # a line of Python, or a note in the place of one
    line_above: Array  # the place of the innermost such row on its path, itself included; or -1


@once
def native_paths(records: Records) -> Paths:
    table, described = records.table("native_stacks"), frame_labels(records)[1]
    labels = labels_of(records, table)
    is_line = (described["kind"] == "python") | described["function"].isin([UNKNOWN_LINE, OWN_CODE])
    lines = is_line.to_numpy()[labels]
    # A parent is always written before its child, which also rules out cycles.
    named = np.where(table["parent"] < table["row"], table["parent"], -1)
    parent = find_rows(table, table["rank"], named)
    above = np.where(lines, np.arange(len(table)), parent)
    while len(rows := np.flatnonzero((above >= 0) & ~lines[above])):
        above[rows] = above[above[rows]]
    return Paths(table, labels, parent, lines, above)

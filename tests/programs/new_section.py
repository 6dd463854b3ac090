"""All that a new section of the report needs. A test puts this file among the real ones."""

from hpcprof.views.figures import seconds, size
from hpcprof.views.model import Column, Section, Table
from hpcprof.views.sections import EVERYWHERE, section

COLUMNS = (
    Column("file", "file"),
    Column("read", "read_bytes", size),
    Column("lag", "lag_sec", seconds),
)


@section(49, ("novelties",), shown=EVERYWHERE)
def novelties(run, detail):
    return Section("Novelties", [Table("novelties", run.novelties, COLUMNS)])

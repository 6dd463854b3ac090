"""hpcprof with one more table and one more column: it reads the runs named, then records one."""

import importlib.util
import sys
from pathlib import Path

spec = importlib.util.find_spec("hpcprof.store.schema")
source = Path(spec.origin).read_text()
last_column = '\n\n\n@table("mpi_sizes"'
assert source.count(last_column) == 1
source = source.replace(last_column, '\n    retries: int = -1\n    note: str = ""' + last_column)
source += """

@table("weather", 254)
class Weather(NamedTuple):
    sky: str
    degrees: float
"""
schema = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
exec(source, vars(schema))

import hpcprof  # noqa: E402
from tests.stored.expected import assert_whole  # noqa: E402
from tests.support.simulated import SimulatedRun  # noqa: E402

target, *stored = map(Path, sys.argv[1:])
for directory in stored:
    assert_whole(directory)
    records = hpcprof.load(directory).records
    assert records.frame("weather").empty
    calls = records.frame("mpi_calls")
    assert len(calls) and calls["retries"].isna().all() and set(calls["note"]) == {""}

for name in ("closed", "killed"):
    run = SimulatedRun(target / name, 2)
    for sheet in run.sheets:
        run.status(sheet.rank, 10.0, **({"ended": 1, "exit_status": 0} if name == "closed" else {}))
        sheet.put(0, schema.Weather("clear", 20.0))
        for i, call in enumerate(["MPI_Send", "MPI_Recv"]):
            sheet.put(call, schema.MpiCall(call, "main", 5 + i, 10**9, 80, 3, "new"))
    run.cut(last=name == "closed")
    if name == "closed":
        run.close()
    assert hpcprof.load(run.directory).records.frame("mpi_calls")["retries"].tolist() == [3] * 4

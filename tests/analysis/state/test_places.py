import pytest

import hpcprof
from hpcprof.store import schema as s
from tests.support.full_run import SEC, region
from tests.support.simulated import SimulatedRun


@pytest.mark.parametrize(
    ("call", "call_sec", "seen_sec", "line"),
    [
        ("MPI_Finalize", 8, 1.0, ""),  # at exit, long after the last sample
        ("MPI_Finalize", 1, 8.9, ""),
        ("MPI_Finalize", 8, 9.9, "main (a.py:2)"),  # called by that line
        ("MPI_Recv", 8, 1.0, ""),
        ("MPI_Recv", 8, 9.0, "main (a.py:2)"),
        ("MPI_Recv", 0.001, 9.99, "main (a.py:2)"),  # too brief to have been sampled
    ],
)
def test_a_line_from_before_a_call_is_not_its_place(tmp_path, call, call_sec, seen_sec, line):
    run = SimulatedRun(tmp_path / "run", 1)
    sheet = run.sheets[0]
    if call == "MPI_Finalize":
        sheet.put(0, s.MpiStatus(0, 1, 0, call_sec * SEC, SEC, 0, 2))
    else:
        sheet.put(0, s.MpiStatus(0, 1, 0, 0, 9 * SEC, 0, 1))
        sheet.put(0, s.MpiNow(call, "", -1, call_sec))
    sheet.put(0, s.Line("main", "/src/a.py", 2, 0.5, seen_sec))
    run.status(0, 10.0)
    run.cut()
    assert hpcprof.load(run.directory).positions[["call", "line"]].values.tolist() == [[call, line]]


def test_an_open_region_has_its_whole_path_although_those_around_it_have_closed(tmp_path):
    run = SimulatedRun(tmp_path / "run", 2)
    for sheet in run.sheets:
        sheet.put("other", region("other", -1, 1.0))
        pool = sheet.put("pool", region("pool", sheet.put("main", region("main", -1, 5.0)), 4.0))
        sheet.put("task", region("task", pool, 9.0, open_ns=2 * SEC if sheet.rank else -1))
        run.status(sheet.rank, 10.0)
    run.cut()
    positions = hpcprof.load(run.directory).positions
    assert positions["path"].tolist() == ["", "main/pool/task"]
    assert positions["region_sec"].iloc[1] == 2.0

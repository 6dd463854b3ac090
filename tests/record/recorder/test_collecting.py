import os
import subprocess

import hpcprof
from hpcprof.record.collectors import COLLECTORS
from hpcprof.store import schema
from hpcprof.system import proc
from tests.support.recording import recording


def test_a_collector_loads_with_its_first_record_and_takes_its_place_in_the_order(tmp_path):
    with recording(tmp_path) as recorder:
        recorder.tick()
        assert "scalars.ScalarCollector" not in recorder.collectors._collectors
        hpcprof.log("loss", 2.0)
        recorder.tick()
        assert recorder.sheet.rows(schema.ScalarTotal) == [("loss", 1, 2, 2, 2, 2)]
        loaded = list(recorder.collectors._collectors)
        assert loaded == [listed.where for listed in COLLECTORS if listed.where in loaded]


def test_the_folder_of_a_processs_threads_is_closed_once_it_has_ended():
    files = proc.OpenFiles()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert files.threads(child.pid) == files.threads(child.pid) == [child.pid]
        fd = files._open[f"{child.pid}/task"]
    assert files.threads(child.pid) == []
    assert not os.path.exists(f"/proc/self/fd/{fd}")

"""Real faults in the use of files get their own advice, and sockets get none."""

import pytest

from hpcprof.commands import main
from tests.support.files import profiled
from tests.support.jobs import program

pytestmark = pytest.mark.slow
FAULTS = {  # the ranks, the file, and words of the message and the advice
    "many_opens": (1, "log", "many opens", "keep it open"),
    "tiny_writes": (1, "out", "tiny writes", "Buffer"),
    "same_file": (2, "input", "every rank read all of the same file", "broadcast"),
    "one_writer": (2, "out", "one rank writes for all", "its own part"),
}


def run_fault(tmp_path, name, ranks=1, **env):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/input").write_bytes(bytes(4 << 20))
    launch = {"launcher": "mpiexec", "ranks": ranks} if ranks > 1 else {}
    return profiled([program("files/faults.py"), name], tmp_path / "job", env=env, **launch)[1]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_its_file(tmp_path, name):
    ranks, file, words, advice = FAULTS[name]
    findings = {finding.kind: finding for finding in run_fault(tmp_path, name, ranks).findings}
    assert f"{tmp_path}/job/{file}: {words}" in findings["io-bound"].message
    assert advice in findings["io-bound"].advice and "straggler" not in findings


@pytest.mark.parametrize("files", ["on", "off"])
def test_socket_traffic_is_never_called_file_io(tmp_path, capsys, files):
    run = run_fault(tmp_path, "sockets", HPCPROF_COLLECT_FILES=files)
    assert run.ranks["write_bytes"].item() > 16 << 20 > 16 * run.files["bytes_written"].sum()
    main(["report", str(run.directory)])
    text = " ".join(capsys.readouterr().out.split())
    assert "io-bound" not in text and ("sockets and pipes" in text) == (files == "off")

import os
from xml.etree import ElementTree

import pytest

import hpcprof
from tests.support.full_run import full_run
from tests.support.requires import requires
from tests.support.simulated import SimulatedRun


def shown(directory):
    return ElementTree.fromstring(hpcprof.load(directory)._repr_html_())


def test_a_run_shows_its_figures_and_its_names_as_text(tmp_path):
    directory = full_run(tmp_path / "run", name="<script>\x1b[31m&")
    root = shown(directory)
    text = "".join(root.itertext())
    assert "train: complete" in text
    assert "4 ranks, 10.0 s, parallel efficiency 39%, peak memory 103 MiB a rank" in text
    assert hpcprof.load(directory).findings[0].advice in text
    rows = [[cell.text for cell in row] for row in root.iter("tr")]
    assert [r"train/<script>\x1b[31m&", "16"] in [row[:2] for row in rows]
    assert ["MPI_Allreduce", "16", "4.50 s", "6.00 s"] in rows
    assert not list(root.iter("script"))


def test_a_partial_run_says_what_is_missing(tmp_path):
    run = SimulatedRun(tmp_path / "run", 2)
    run.status(0, 1.0)
    run.cut([0])
    text = "".join(shown(run.directory).itertext())
    assert "partial: nothing from rank 1" in text
    assert "parallel efficiency not observed" in text


@pytest.mark.slow
def test_a_real_kernel_shows_the_run_that_ends_a_cell(tmp_path):
    requires("ipykernel")
    from jupyter_client.manager import KernelManager

    directory, outputs = full_run(tmp_path / "run"), []
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    manager.start_kernel(cwd=str(tmp_path), env=os.environ | {"IPYTHONDIR": str(tmp_path)})
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(90)
        cell = "import hpcprof\nhpcprof.load('run')"
        reply = client.execute_interactive(cell, timeout=90, output_hook=outputs.append)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok"
    (result,) = (out for out in outputs if out["msg_type"] not in ("status", "execute_input"))
    text = "".join(ElementTree.fromstring(result["content"]["data"]["text/html"]).itertext())
    assert hpcprof.load(directory).findings[0].advice in text
    assert "complete" in result["content"]["data"]["text/plain"]

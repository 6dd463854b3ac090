"""Runs that the scorecard once showed wrong. They are from `make accuracy`, seeds 1 and 2."""

from pathlib import Path

import pytest

import hpcprof


def findings(name):
    return hpcprof.load(Path(__file__).with_name("recorded") / f"scorecard_{name}.h5").findings


def test_packing_small_messages_saves_their_brief_waits_too():
    found = findings("histogram")[0]
    # Its fixed twin gained 1.08 s. Transfer alone is 0.70 s.
    assert (found.kind, found.cost_sec) == ("small-messages", pytest.approx(1.08, rel=0.2))


def test_a_slow_start_does_not_hide_pickling():
    found = findings("pickled_mesh")[0]
    assert found.kind == "pickling"
    assert "pickled_mesh.py:" in found.message


def test_a_master_that_blocks_in_a_probe_loses_nothing():
    assert findings("blocking_master") == []

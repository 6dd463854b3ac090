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


def only(name):
    (found,) = findings(name)
    return found


def test_a_pools_few_calls_on_a_second_thread_do_not_hide_its_idle_workers():
    found = only("serial_pool")
    assert (found.kind, found.ranks) == ("idle-ranks", (1, 2))
    assert "prepare" in found.message


@pytest.mark.parametrize("name", ["checkpoints", "krylov"])
def test_a_healthy_job_has_no_finding(name):
    """One had a slower core, with 0.3 s at stake. The other waited for hpcprof's processes."""
    assert findings(name) == []


def test_reductions_between_two_optimizer_steps_are_needless():
    found = only("accumulation")
    assert (found.kind, found.cost_sec) == ("communication-bound", pytest.approx(1.84, rel=0.33))
    assert "24 for each step of the optimizer" in found.message
    assert "no_sync" in found.advice


def test_light_load_does_not_hide_a_moving_straggler():
    found = only("sunlight")
    assert found.kind == "moving-straggler"
    assert "from photolysis" in found.message


def test_light_load_does_not_hide_a_steady_slowdown():
    found = only("growing_history")
    assert (found.kind, found.cost_sec) == ("slowdown", pytest.approx(0.94, rel=0.33))


def test_one_ranks_pages_from_its_set_up_do_not_name_the_leak():
    assert "kept_buffers.py:13" in only("kept_buffers").message


@pytest.mark.parametrize(
    ("name", "kind", "gain_sec"),
    [
        (
            "ascii_fields",
            "text-io",
            2.06,
        ),  # libgfortran's own part counts, and no straggler is left
        ("synced_probes", "io-bound", 1.83),  # the ranks wait for one another's syncs
        ("pickled_lists", "pickling", 1.16),  # the kernel provides the objects' memory
    ],
)
def test_the_time_at_stake_is_near_what_the_fixed_twin_gained(name, kind, gain_sec):
    found = only(name)
    assert (found.kind, found.cost_sec) == (kind, pytest.approx(gain_sec, rel=0.33))

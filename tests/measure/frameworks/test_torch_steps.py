"""The hooks count every form of loop exactly. One process runs them all."""

import json

import pytest

from tests.support.jobs import PYTHON, program, run_job
from tests.support.requires import requires

pytestmark = pytest.mark.slow

NONE = [0, 0, 0, 0, 0]
PLAIN = [1, 7, 7, 7, 100]
# For train and then inference: epochs, steps, optimizer steps, batches, samples.
EXPECTED = {
    "short_last_batch": ([3, 21, 21, 21, 300], NONE),
    "dropped_last_batch": ([1, 6, 6, 6, 96], NONE),
    "texts": (PLAIN, NONE),
    "custom_batches_from_workers": ([2, 14, 14, 14, 200], NONE),
    "sampler_of_batches": (PLAIN, NONE),
    "stream": (PLAIN, NONE),
    "stream_from_workers": ([1, 8, 8, 8, 100], NONE),
    "time_major_stream_from_workers": ([1, 8, 8, 8, 100], NONE),
    "ready_made_batches": ([1, 100, 100, 100, 300], NONE),
    "batches_of_unknown_size": ([1, 100, 100, 100, 0], NONE),
    "accumulation_with_a_last_step": ([1, 3, 3, 7, 100], NONE),
    "one_backward_for_two_batches": ([1, 5, 5, 10, 100], NONE),
    "two_optimizers": ([1, 7, 14, 7, 100], NONE),
    "optimizer_that_calls_its_base": (PLAIN, NONE),
    "closure": (PLAIN, NONE),
    "no_optimizer": ([1, 0, 0, 7, 100], NONE),
    "no_loader": ([1, 9, 9, 0, 0], NONE),
    "a_new_iterator_for_each_batch": ([1, 9, 9, 0, 0], NONE),
    "made_up_steps_first": ([1, 9, 9, 7, 100], NONE),
    "validation_after_each_epoch": ([2, 14, 14, 14, 200], [2, 4, 0, 4, 60]),
    "validation_within_an_epoch": ([1, 10, 10, 10, 100], [2, 6, 0, 6, 30]),
    "validation_on_the_training_loader": ([2, 14, 14, 14, 200], [2, 14, 0, 14, 200]),
    "a_look_and_a_mean_before_training": (PLAIN, NONE),
    "batch_fetched_in_vain": ([2, 6, 6, 6, 96], NONE),
    "two_loaders_side_by_side": ([1, 10, 10, 20, 120], NONE),
    "reading_ahead": ([2, 14, 14, 14, 200], NONE),
    "reading_in_a_thread": (PLAIN, NONE),
    "a_thread_that_gets_further_ahead": (PLAIN, NONE),
    "a_bad_sample": ([1, 6, 6, 6, 84], NONE),
    "long_loops": ([1, 167, 167, 501, 1001], [1, 501, 0, 501, 1001]),
    "inference_alone": (NONE, [1, 7, 0, 7, 100]),
    "inference_that_never_asks_for_more": (NONE, [1, 7, 0, 7, 100]),
    "checkpoints": (PLAIN, NONE),
    "a_resumed_epoch": ([1, 2, 2, 2, 3], NONE),
    "nothing_is_kept": (PLAIN, NONE),
    "scripted": (NONE, NONE),
    "random_numbers": (PLAIN, NONE),
    "compiled_step": ([1, 10, 10, 10, 100], NONE),
    "compiled_step_of_an_own_optimizer": ([1, 0, 0, 10, 100], NONE),
}


def run_loops(command, *names):
    requires("torch")
    job = run_job([*command, program("pytorch/loops.py"), *names], check=True, timeout=400)
    assert "hpcprof: warning" not in job.stderr, job
    return {line["name"]: line for line in map(json.loads, job.stdout.splitlines())}


@pytest.fixture(scope="module")
def counted():
    return run_loops(["hpcprof", "run"], *EXPECTED)


@pytest.mark.sanitized
def test_every_loop_is_counted_exactly_and_gives_the_same_results_as_without_hooks(counted):
    assert {name: (line["train"], line["inference"]) for name, line in counted.items()} == EXPECTED
    assert counted["checkpoints"]["checkpoints"] == 7  # and pickling a tensor is none

    names = "random_numbers", "compiled_step", "compiled_step_of_an_own_optimizer"
    bare = run_loops([PYTHON], *names)
    for name in names:  # losses to the last bit, and the sizes of the compiled graphs
        assert counted[name]["result"] == bare[name]["result"] != []

"""Python's lines and the native frames below them, in every thread and worker."""

import pytest

from tests.support.jobs import program
from tests.support.planted import profile
from tests.support.sampled import paths, sampled_run


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workers") / "run"
    return sampled_run(directory, [program("sampled/workers.py")])


@pytest.mark.parametrize("function", ["in_main", "in_thread", "in_forked", "in_spawned"])
def test_native_frames_hang_below_the_python_of_each_thread_and_worker(workers, function):
    below = [s for path, s in paths(workers).items() if f";{function};digest;" in path]
    assert max(below) > 0.05
    assert workers.hot_functions.set_index("function")["time_sec"][function] > 0.05


def test_the_interpreter_is_a_library_but_not_in_the_tree(workers):
    assert workers.libraries["library"].str.contains("python3").any()
    assert not workers.sample_tree["library"].str.contains("python3").any()
    assert "interpreter" in set(workers.native_functions["kind"])


def test_the_main_threads_lines_keep_their_time_on_the_clock(workers):
    source = program("sampled/workers.py").read_text().splitlines()
    lines = [source.index(f"    {call}(0.3)") + 1 for call in ("digest", "time.sleep")]

    def in_main(tree):
        """Only these two lines: a sample may also fall on the `def`."""
        return tree[tree["function"] == "in_main"].groupby("line")["total_work_sec"].sum()[lines]

    assert (in_main(workers.stack_tree) > 0).all()
    assert dict(in_main(workers.sample_tree)) == pytest.approx(dict(in_main(workers.stack_tree)))
    assert "in_thread" not in set(workers.stacks["function"])


@pytest.mark.slow
def test_calls_of_microseconds_stay_below_their_own_lines(tmp_path):
    run = profile(tmp_path / "run", [program("sampled/arrays.py"), 6000, 2000], launcher=None)
    source, lines = program("sampled/arrays.py").read_text().splitlines(), {-1: ""}
    right_sec = wrong_sec = 0.0
    for node in run.sample_tree.itertuples():
        is_own = node.file.endswith("sampled/arrays.py")
        lines[node.node] = source[node.line - 1] if is_own else lines[node.parent]
        if node.library and "sin" in node.function.lower().replace("using", ""):
            right_sec += node.work_sec * ("np.sin" in lines[node.node])
            wrong_sec += node.work_sec * ("np.sin" not in lines[node.node])
    assert wrong_sec < right_sec / 10

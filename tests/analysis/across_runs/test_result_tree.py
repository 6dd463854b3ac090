from hpcprof.analysis.across_runs.result_tree import find_runs


def test_the_launcher_of_a_run_is_no_run_of_its_own(tmp_path):
    for directory in (tmp_path / "run", tmp_path / "run" / "launcher"):
        directory.mkdir()
        (directory / "summaries_0.npz").touch()
    found = find_runs([str(tmp_path / "run")], [], [])
    assert [run.directory for run in found] == [str(tmp_path / "run")]

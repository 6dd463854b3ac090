from concurrent.futures import ThreadPoolExecutor

import pytest

from hpcprof.store import rundir


def test_two_launches_at_once_each_agree_on_a_directory_of_their_own(tmp_path):
    ranks = [(launch, rank) for rank in range(16) for launch in "ab"]
    with ThreadPoolExecutor(8) as pool:
        got = list(pool.map(lambda who: rundir.claim(tmp_path / "run", *who).name, ranks))
    assert (set(got[::2]), set(got[1::2])) in [({"run"}, {"run.b"}), ({"run.a"}, {"run"})]
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["journal"]


def test_an_id_that_recurs_does_not_mix_runs(tmp_path):
    names = [rundir.claim(tmp_path / "run", "a", rank).name for _ in range(3) for rank in (0, 1)]
    assert names == ["run", "run", "run.a", "run.a", "run.a-2", "run.a-2"]


def test_a_larger_relaunch_with_the_same_id_keeps_out_of_the_dead_run(tmp_path):
    for rank in (0, 1):
        rundir.claim(tmp_path / "run", "a", rank, 2)
    assert {rundir.claim(tmp_path / "run", "a", rank, 4).name for rank in (3, 2, 1, 0)} == {"run.a"}


def test_a_closed_run_or_a_users_own_journal_is_left_alone(tmp_path):
    (tmp_path / "closed").mkdir()
    (tmp_path / "closed" / "profile.h5").touch()
    (tmp_path / "theirs" / "journal").mkdir(parents=True)
    (tmp_path / "theirs" / "journal" / "notes").touch()
    assert rundir.claim(tmp_path / "closed", "a", 0).name == "closed.a"
    assert rundir.claim(tmp_path / "theirs", "a", 0).name == "theirs.a"
    assert [path.name for path in (tmp_path / "theirs").rglob("*")] == ["journal", "notes"]


def test_only_the_last_rank_closes_for_a_writer_that_left(tmp_path):
    for rank in range(3):
        rundir.claim(tmp_path, "a", rank)
    assert not rundir.leave(tmp_path, 0, 3)
    rundir.mark_writer_left(tmp_path)
    assert [rundir.leave(tmp_path, rank, 3) for rank in (1, 2, 2)] == [False, True, False]


def test_the_ranks_of_a_node_share_their_marks_where_the_id_fixes_their_places(tmp_path):
    def claim(rank):
        return rundir.claim(tmp_path / "run", "a", rank, 16, f"node{rank // 8}").name

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(claim, range(16))) == {"run"}
    assert claim(3) == "run.a"
    rundir.mark_writer_left(tmp_path / "run")
    order = [*range(0, 16, 2), *range(1, 16, 2)]
    closes = [rundir.leave(tmp_path / "run", rank, 16, f"node{rank // 8}") for rank in order]
    assert closes == [False] * 15 + [True]
    assert len(list((tmp_path / "run" / "journal").iterdir())) == 3 + 2 * 2


@pytest.mark.parametrize("node", [None, "node1", "17"])
def test_the_ranks_that_have_come_are_known_by_either_kind_of_mark(tmp_path, node):
    assert rundir.ranks_entered(tmp_path) == set()
    for rank in (0, 2):
        rundir.claim(tmp_path, "a", rank, 3, node)
    assert rundir.ranks_entered(tmp_path) == {0, 2}

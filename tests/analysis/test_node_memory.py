"""How the ranks' parts add up to a node's memory, and what follows from that."""

import shutil

import pytest

import hpcprof
from hpcprof.commands import main
from hpcprof.store import schema as s
from tests.stored.expected import STORED
from tests.support.planted import kinds
from tests.support.shaped import GIB, SLURM, shaped_run

SLURMS_LIMIT = {"memory_limit": {"bytes": 64 * GIB, "source": "slurm"}}


def load(directory, parts, first=None, rss=30, status=None, **settings):
    """Each rank holds 1 GiB of its own. `parts` has more columns, and `first` the cgroup's."""

    def more(sheet):
        own = dict.fromkeys(("private_bytes", "private_seen_bytes", "private_peak_bytes"), 1)
        own |= {"own_bytes": 0, "shared_peak_bytes": 0, "summed_peak_bytes": rss}
        sizes = {key: int(size * GIB) for key, size in (own | parts[sheet.rank]).items()}
        sheet.put("", s.RankMemory(**sizes))
        sheet.put(50, s.Resource(100.0, 100.0, rss * GIB, 100.0, 0.0, private_bytes=GIB))
        if first and sheet.rank == 0:
            sheet.put("", first)

    ranks = [{"rss": rss, "status": status or {}}] * len(parts)
    return hpcprof.load(shaped_run(directory / "run", ranks, more=more, **settings))


def in_gib(run, *columns):
    return [run.node_memory[column][0] / GIB for column in columns]


def test_a_mapped_file_does_not_fill_the_node_nor_raise_the_advice(tmp_path):
    run = load(tmp_path, [{"file_peak_bytes": 14.5}] * 2, job={"slurm": SLURM})
    assert in_gib(run, "peak_bytes", "shared_bytes", "file_bytes", "limit_bytes") == [2, 0, 29, 64]
    assert not run.findings
    assert run.submission.lines[0] == "#SBATCH --mem=2752M"


@pytest.mark.parametrize(
    ("limits_rss", "advised"), [(False, "2752M"), (True, "76G"), (None, "76G")]
)
def test_unless_slurm_adds_up_the_rss(tmp_path, limits_rss, advised):
    facts = SLURMS_LIMIT | {"slurm_limits_rss": limits_rss}
    run = load(tmp_path, [{"file_peak_bytes": 14.5}] * 2, job={"slurm": SLURM}, facts=facts)
    assert run.submission.requests[0].value == advised
    assert ("memory-limit" in kinds(run)) == (limits_rss is not False)


@pytest.mark.parametrize(
    ("part", "reason"),
    [({"file_peak_bytes": 31}, "unknown"), ({"shared_peak_bytes": 31}, "memory-limit")],
)
def test_a_silent_kill_is_put_down_only_to_what_cannot_be_reclaimed(tmp_path, part, reason):
    run = load(tmp_path, [part] * 2, rss=32, status={"ended": 0, "exit_status": -1})
    assert run.end_reason == reason


def test_a_rank_that_has_not_yet_seen_the_others_read_its_window(tmp_path):
    window = {"shared_largest_bytes": 8, "window_bytes": 8, "window_key": 1}
    run = load(tmp_path, [window | {"shared_peak_bytes": part} for part in (8, 2, 2, 2)], rss=9)
    assert in_gib(run, "peak_bytes", "shared_bytes") == [12, 8]


def test_ranks_that_all_looked_while_the_others_were_still_reading(tmp_path):
    window = {"shared_largest_bytes": 8, "window_bytes": 8, "window_key": 1, "other_maps_bytes": 0}
    run = load(tmp_path, [window | {"shared_peak_bytes": part} for part in (8, 4, 4, 4)], rss=9)
    assert in_gib(run, "peak_bytes", "shared_bytes") == [12, 8]


@pytest.mark.parametrize(("keys", "files"), [((1, 1, 1, 1), 8), ((1, 2, 2, 2), 14)])
def test_a_rank_that_has_not_yet_seen_the_others_read_its_file(tmp_path, keys, files):
    table = {"file_largest_bytes": 8, "file_window_bytes": 8}
    parts = [{"file_peak_bytes": part} for part in (8, 2, 2, 2)]
    parts = [table | part | {"file_window_key": key} for part, key in zip(parts, keys, strict=True)]
    assert in_gib(load(tmp_path, parts, rss=9), "file_bytes") == [files]


@pytest.mark.parametrize(("kind", "window"), [("shared", "window"), ("file", "file_window")])
def test_a_rank_that_has_only_the_window_does_not_speak_for_those_with_more(tmp_path, kind, window):
    def rank(own):
        sizes = {f"{kind}_largest_bytes": 1 + own, f"{kind}_peak_bytes": 0.25 + own}
        return sizes | {f"{window}_bytes": 8, f"{window}_key": 1, "other_maps_bytes": own}

    run = load(tmp_path, [rank(0), rank(3), rank(3), rank(3)], rss=5)
    assert in_gib(run, f"{kind}_bytes") == [10]


@pytest.mark.parametrize("others", [{}, {"other_maps_bytes": 6}])
def test_a_window_that_is_not_used_hides_no_other_shared_memory(tmp_path, others):
    own = {"shared_largest_bytes": 6, "shared_peak_bytes": 6, "window_bytes": 8, "window_key": 1}
    own |= others
    assert in_gib(load(tmp_path, [own] * 4, rss=7), "shared_bytes") == [24]


@pytest.mark.parametrize(("named", "shared"), [(8, 8), (0, 16)])
def test_a_copy_counts_once_if_it_is_mapped_too(tmp_path, named, shared):
    maps = {"shared_peak_bytes": 4, "named_bytes": named}
    run = load(tmp_path, [maps | {"written_peak_bytes": 8, "found_peak_bytes": 8}, maps])
    assert in_gib(run, "shared_bytes") == [shared]


@pytest.mark.parametrize(
    ("read_sec", "ceiling", "source", "peak"),
    [(100, 50, "cgroup", 12), (100, 11, "cgroup", 11), (10, 50, "processes", 10)],
)
def test_the_cgroup_with_the_peaks_between_ticks(tmp_path, read_sec, ceiling, source, peak):
    first = s.NodeMemory(-1, -1, read_sec, 9 * GIB, 10 * GIB, 7 * GIB, ceiling * GIB)
    run = load(tmp_path, [{"private_peak_bytes": 3}, {}], first)
    assert (run.node_memory["source"][0], *in_gib(run, "peak_bytes")) == (source, peak)
    assert list(run.memory["node_peak_bytes"]) == [peak * GIB] * 2


def test_the_report_tells_the_kinds_apart(tmp_path, capsys):
    run = load(tmp_path, [{"file_peak_bytes": 10, "shared_peak_bytes": 3}] * 2)
    assert main(["report", str(run.directory)]) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert "8.00 GiB on node0000 cannot be reclaimed, 6.00 GiB of it shared; 20.0 GiB of" in words


def test_compare_has_the_nodes(tmp_path, capsys):
    a, b = (load(tmp_path / f"{n}", [{"shared_peak_bytes": 6 / n}] * n).directory for n in (1, 2))
    assert main(["compare", str(a), str(b)]) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert "peak memory, fullest node 7.00 GiB 8.00 GiB" in words
    assert "peak memory, all ranks 7.00 GiB 8.00 GiB" in words


def test_a_run_that_has_only_rss_gives_no_figure_for_the_node(tmp_path, capsys):
    directory = shutil.copytree(STORED / "format-1" / "complete", tmp_path / "run")
    nodes = hpcprof.load(directory).node_memory
    assert nodes.empty
    assert list(nodes)[:5] == ["host", "peak_bytes", "shared_bytes", "file_bytes", "limit_bytes"]
    assert main(["report", str(directory)]) == 0
    text = capsys.readouterr().out
    assert "the RSS on" in text
    assert "reclaimed" not in text

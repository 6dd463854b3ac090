"""Native samples in every view, on runs that are built so that each figure is exact."""

import json

import pandas as pd
import pytest

import hpcprof
from hpcprof.commands import main
from hpcprof.store import schema as s
from hpcprof.views.export import speedscope
from hpcprof.views.model import BRIEF, FULL, PAGE
from hpcprof.views.sections import flame_graph, last_stacks, mpi_callers, native_code, threads
from hpcprof.views.terminal import lay_out, plain, watch
from tests.support.native_rows import put_samples
from tests.support.shaped import shaped_run, working

MAIN = "_start;__libc_start_main@libc.so.6;main"
SECTIONS = {
    "Native code": native_code.native_code,
    "MPI callers": mpi_callers.mpi_callers,
    "Threads": threads.threads,
    "Stacks": last_stacks.last_stacks,
}
REFUSED = "kernel.perf_event_paranoid is 4; ask for `sysctl kernel.perf_event_paranoid=2`"


@pytest.fixture
def built(tmp_path_factory):
    def built(put=None, ranks=({},), **settings):
        directory = tmp_path_factory.mktemp("built") / "run"
        return hpcprof.load(shaped_run(directory, ranks, more=put, **settings))

    return built


def part(run, title, detail=BRIEF):
    """The section's lines without its title, with single spaces; None if it is left out."""
    section = SECTIONS[title](run, detail)
    if not (section and section.blocks):
        return None
    lines = plain(lay_out([section], detail=detail)).splitlines()
    return [" ".join(line.split()) for line in lines[1:] if line]


def solver(sheet, solve_sec=40):
    stacks = {
        "step;void Grid<3>::solve<int>": solve_sec + 20 * sheet.rank,
        "step;dgemm@libblas.so": 20,
        "step;sum@libwrap.so;MPI_Allreduce": 30 - 20 * sheet.rank,
        "output;sum@libwrap.so;MPI_Allreduce": 10,
    }
    put_samples(sheet, {f"{MAIN};{stack}": seconds for stack, seconds in stacks.items()})


def test_functions_and_libraries_with_their_spread(built):
    assert part(built(solver, working(0.6, 0.8)), "Native code") == [
        "function share mean min max rank",
        "Grid::solve 50% 50.0 s 40.0 s 1m00s 1",
        "dgemm 20% 20.0 s 20.0 s 20.0 s 0",
        "Libraries sampled CPU time per rank",
        "library share work in MPI",
        "app 50% 50.0 s 0 s",
        "libmpi.so 30% 0 s 30.0 s",
        "libblas.so 20% 20.0 s 0 s",
    ]


def test_mpi_time_goes_to_the_callers_above_a_wrapper(built):
    run = built(solver, working(0.6, 0.8))
    assert part(run, "MPI callers")[1:] == [
        "MPI_Allreduce < ... < step < main 67%",
        "MPI_Allreduce < ... < output < main 33%",
    ]
    assert "MPI_Allreduce < sum < step < main 67% 20.0 s 30.0 s 0" in part(run, "MPI callers", FULL)


def test_json_csv_flame_graph_speedscope_and_watch_have_them(built, tmp_path, capsys):
    run = built(solver, working(0.6, 0.8))
    assert main(["report", str(run.directory), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [row["share"] for row in report["libraries"][:3]] == [0.5, 0.3, 0.2]
    assert report["native_functions"][0]["function"] == "void Grid<3>::solve<int>"
    assert report["mpi_callers"][0]["caller"] == "step"
    assert main(["export", str(run.directory), "-o", str(tmp_path)]) == 0
    assert pd.read_csv(tmp_path / "native_functions.csv")["self_sec"][0] == 100

    flame, _ = flame_graph.flame_graph(run, PAGE).blocks
    boxes = {frame.name: frame for frame in flame.frames}
    assert (boxes["step"].time_sec, boxes["step"].wait_sec) == (90, 20)
    assert (flame.frames[boxes["dgemm"].parent].name, boxes["dgemm"].place) == (
        "step",
        "libblas.so",
    )

    document = speedscope.stacks(run)
    names, profile = [f["name"] for f in document["shared"]["frames"]], document["profiles"][0]
    paths = [";".join(names[i] for i in path[3:]) for path in profile["samples"]]
    weights = dict(zip(paths, profile["weights"], strict=True))
    assert (weights["step;dgemm"], weights["step;sum;MPI_Allreduce;(waiting)"]) == (40, 40)

    assert "Grid::solve" in plain(watch.screen(run, 80))
    assert "50% in Grid::solve" in watch.line(run)


def test_the_interpreter_does_not_bury_a_python_program(built):
    def python(blas_sec):
        stacks = {"_PyEval@libpython3.so": 70, "malloc@libc.so.6": 15, "dgemm@libblas.so": blas_sec}
        return built(lambda sheet: put_samples(sheet, stacks))

    assert part(python(2), "Native code") is None
    assert "_PyEval" in part(python(2), "Native code", FULL)[1]
    assert [line.split()[0] for line in part(python(30), "Native code")[1:3]] == ["dgemm", "malloc"]


def test_a_refusal_is_told_with_its_setting(built):
    run = built(facts={"native_not_observed": REFUSED})
    assert " ".join(part(run, "Native code")) == f"not observed: {REFUSED}"
    some = built(solver, facts={"native_not_observed": REFUSED})
    assert part(some, "Native code")[0].startswith("partly not observed: kernel.")
    assert part(built(), "Native code") is None
    assert "earlier hpcprof" in part(built(), "Native code", FULL)[0]


def test_a_hybrid_job(built):
    def hybrid(sheet):
        other = {"start;f._omp_fn.0": 40, "start;(spinning)": 32}
        main = {"main;f._omp_fn.0": 40, "main;mesh": 30, "main;io": 10, "main;MPI_Wait": 20}
        put_samples(sheet, main, other, other, other)

    run = built(hybrid, [{"work": 0.8, "cpu": 3.12, "queued": 0.08}] * 2)
    assert " ".join(part(run, "Threads")) == (
        "Use 4 threads a rank worked for 50% of their time "
        "The rest 24% spinning, 20% asleep, 5% in MPI, 2% queued for a core "
        "Serial 50% of the main thread's work ran on it alone (40.0 s a rank), 75% of that in "
        "mesh; more threads can make the work at most 2.0 times as fast"
    )


@pytest.mark.parametrize("at_once", [1, 2])
def test_workers_count_only_if_they_ran_side_by_side(built, at_once):
    def put(sheet):
        put_samples(sheet, {"main;a": 50}, {"start;b": 50})

    lines = part(built(put, [{"status": {"busy_threads": at_once}}]), "Threads")
    if at_once == 1:
        assert lines is None
    else:
        assert lines[0] == "Use 2 threads worked for 50% of their time"
        assert lines[-1].startswith("Serial not observed")


def test_a_hang_shows_each_groups_stack_and_the_awaited_rank_first(built):
    def put(sheet):
        sheet.put(0, s.MpiStatus(sheet.rank, 4, 0, 0, 100 * 10**9, 0, 1, 0, s.NAN, 60.0))
        sheet.put(
            0, s.MpiNow("", "", -1, 0) if sheet.rank == 3 else s.MpiNow("MPI_Recv", "", 3, 60)
        )
        stack = "load;read@libc.so.6" if sheet.rank == 3 else "halo;MPI_Recv"
        put_samples(sheet, {}, latest=f"{MAIN};{stack}", is_blocked=sheet.rank == 3, at_sec=100)

    status = {"exit_status": -1, "exit_signal": 15, "stop_signal": 15, "stop_elapsed_sec": 100.0}
    run = built(put, [{"status": status}] * 3 + [{"cpu": 0, "status": status}])
    assert run.hang.message.endswith("waiting for rank 3, idle in load")
    stacks = ["- rank 3: read < load < main", "- ranks 0-2, last sample: MPI_Recv < halo < main"]
    assert part(run, "Stacks") == stacks
    assert all(stack in plain(watch.screen(run, 80)) for stack in stacks)


@pytest.mark.parametrize(
    ("stack", "words"), [("a", "a"), ("a;libc+0x3c@libc.so.6;MPI", "(MPI's signal handler) < a")]
)
def test_a_crash_shows_its_last_sample_as_such(built, stack, words):
    def put(sheet):
        put_samples(sheet, {}, latest=f"{MAIN};{'b' if sheet.rank else stack}", at_sec=99.75)

    ranks = [{"status": {"exit_status": -1, "exit_signal": number}} for number in (11, 9)]
    lines = part(built(put, ranks), "Stacks")
    assert lines[0] == f"- rank 0, last sample: {words} < main"
    assert lines[1] == "seen 250 ms before the end; it may have failed elsewhere"
    assert lines[2:] == ["(1 more stack; --all shows them)"]


def test_an_old_stack_does_not_pass_for_the_present_one(built):
    def put(sheet):
        put_samples(sheet, {}, latest=f"{MAIN};load", is_blocked=True, at_sec=70)

    run = built(put, [{"status": {"exit_status": -1, "exit_signal": 9}}])
    assert part(run, "Stacks") == [
        "- rank 0, when last asleep: load < main",
        "seen 30.0 s before the last tick",
    ]


def test_compare_names_the_function_and_pools_those_without_names(built, capsys):
    def stripped(solve_sec, offset):
        stacks = {"main;solve": solve_sec, f"main;libx.so+{offset:#x}@libx.so": 30}
        return built(lambda sheet: put_samples(sheet, stacks), seconds=solve_sec + 30)

    a, b = (str(run.directory) for run in (stripped(40, 0x10), stripped(70, 0x90)))
    assert main(["compare", a, b, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [(c["name"], c["a"], c["b"]) for c in found["functions"]] == [("solve", 40, 70)]
    assert found["result"].endswith("Of native functions, solve changed the most, +30.0 s.")
    assert main(["compare", a, b]) == 0
    assert "solve 40.0 s 1m10s +30.0 s +75.0%" in " ".join(capsys.readouterr().out.split())
    assert main(["compare", a, str(built().directory)]) == 0
    assert "Native functions\n  not observed in B" in capsys.readouterr().out

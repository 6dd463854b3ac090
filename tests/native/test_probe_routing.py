"""The probe finds every call however the program is put together, and leaves the rest alone."""

import re
import subprocess
from pathlib import Path

import pytest

import hpcprof
from tests.support.compilers import compile_program
from tests.support.jobs import PYTHON, ROOT, program, run_job
from tests.support.matrix import slow
from tests.support.probed import MPIS, calls, matrix, profile, sites
from tests.support.requires import BIN, requires

SHARED = ["-shared", "-fPIC"]


@pytest.fixture(
    scope="module",
    params=[
        ("mpich", ["-fno-pie", "-no-pie"], {}),
        ("mpich", [], {"HPCPROF_TRACE": "true"}),
        slow(("openmpi", [], {"HPCPROF_TRACE": "true"})),
        slow(("openmpi", ["-fno-plt", "-Wl,-z,now"], {"OMPI_MCA_io": "ompio"})),
        slow(("openmpi", ["-fno-pie", "-no-pie"], {"OMPI_MCA_io": "romio321"})),
    ],
    ids=["mpich", "mpich-traced", "openmpi-traced", "openmpi-now", "openmpi-romio"],
)
def awkward(request, tmp_path_factory):
    mpi, flags, env = request.param
    directory = tmp_path_factory.mktemp("awkward")
    plugin = compile_program("probe/plugin.c", directory, mpi, flags=SHARED)
    path = compile_program("probe/awkward.c", directory, mpi, flags=[*flags, "-pthread", "-ldl"])
    command = [path, plugin, directory / "data"]
    return profile(command, directory, mpi, 2, with_lines=True, env=env)[1]


def test_counts_are_exact_in_awkward_places(awkward):
    for rank in range(2):
        assert calls(awkward, rank) == {
            # MPI-IO's own collectives are in none of these.
            "MPI_File_open": (1, 0),
            "MPI_File_write_at_all": (10, 640),
            "MPI_File_read_at_all": (1, 0),
            "MPI_File_close": (1, 0),
            "MPI_Allreduce": (10, 40),
            "MPI_Sendrecv": (40_000, 320_000),  # from threads
            "MPI_Barrier": (1, 0),  # from a late library's constructor
            "MPI_Bcast": (7, 28),  # from that library
            "MPI_Exscan": (2, 8),  # through a pointer
            "MPI_Allgather": (1, 8),  # with garbage arguments
            "MPI_Scatterv": (1, 0 if rank else 24),
            "MPI_Ssend": (2, 0),  # around a longjmp
            "MPI_Rsend": (1, 0),  # and not the forked child's
        }
    assert matrix(awkward) == {(0, 0): (40_000, 320_000), (1, 1): (40_000, 320_000)}
    assert sites(awkward, "MPI_Bcast") == {"plugin_run (plugin.c:13)"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mpi", "how"), [("mpich", "linked"), ("openmpi", "built in"), ("openmpi", "preloaded")]
)
def test_a_pmpi_tool_still_sees_every_call(tmp_path, mpi, how):
    source = program("probe/pmpi_tool.c")
    tool = source if how == "built in" else compile_program(source, tmp_path, mpi, flags=SHARED)
    flags, prefix = ([], ["env", f"LD_PRELOAD={tool}"]) if how == "preloaded" else ([tool], [])
    path = compile_program("probe/exchange.c", tmp_path, mpi, flags=flags)
    words = [*prefix, "hpcprof", "run", "-o", tmp_path / "run", path]
    job = run_job(words, launcher="mpiexec" if mpi == "mpich" else "mpirun", ranks=4, check=True)
    assert job.stdout.count("tool saw 1 init and 3 sends") == 4, job
    counted = calls(hpcprof.load(tmp_path / "run"), 0)
    assert (counted["MPI_Send"], counted["MPI_Wait"]) == ((3, 120), (3, 0))


@pytest.mark.parametrize("can_write_symbols", [True, slow(False)])
def test_a_programs_own_routines_with_names_like_mpis_are_left_alone(tmp_path, can_write_symbols):
    source, env = "probe/namesakes.c", {}
    library = compile_program(source, tmp_path, flags=[*SHARED, "-DLIBRARY"], name="own.so")
    path = compile_program(source, tmp_path, flags=[library, "-Wl,-z,lazy"])
    if not can_write_symbols:
        refuser = compile_program("probe/no_mprotect.c", tmp_path, None, flags=[*SHARED, "-ldl"])
        env["LD_PRELOAD"] = str(refuser)
    job, run = profile([path], tmp_path, "mpich", 1, env=env)
    assert "6 7" in job.stdout.splitlines()  # UCX complains there too
    assert calls(run) == {"MPI_Barrier": (1, 0)}


def test_a_bad_communicator_is_reported_once_and_by_the_programs_own_call(tmp_path):
    job, _ = profile([compile_program("probe/bad_comm.c", tmp_path)], tmp_path, "mpich", 1)
    assert job.stdout.count("error: ") == 1
    assert "MPI_Send(" in job.stdout


def test_serial_stubs_run_and_are_not_observed(tmp_path):
    stubs = compile_program("probe/stubs.c", tmp_path, None, flags=SHARED)
    path = compile_program("probe/stubs_main.c", tmp_path, None, flags=[stubs])
    job = run_job(["hpcprof", "run", "-o", tmp_path / "run", path], check=True)
    assert job.stdout == "sum 42\n"
    run = hpcprof.load(tmp_path / "run")
    assert run.mpi.empty
    assert run.efficiency is None
    assert "serial stubs" in run.fact("mpi_not_observed")


@pytest.mark.slow
def test_an_unknown_abi_is_left_alone_with_one_warning(tmp_path):
    requires("mpich", "cc")
    path = tmp_path / "exchange"  # MPI 5's standard ABI, from a library that calls itself MPICH
    subprocess.run([BIN / "mpicc_abi", "-o", path, program("probe/exchange.c")], check=True)
    words = ["hpcprof", "run", "-o", tmp_path / "run", path]
    job = run_job(words, launcher="mpiexec", ranks=4, check=True)
    assert job.stderr.count("MPI calls are not observed") == 1, job
    run = hpcprof.load(tmp_path / "run")
    assert run.mpi.empty
    assert run.mpi_status.empty
    assert "neither MPICH's ABI nor Open MPI's (MPICH Version" in run.fact("mpi_not_observed")


@pytest.mark.slow
@pytest.mark.parametrize("mpi", MPIS)
def test_programs_started_by_a_script_or_by_python_add_up(tmp_path, mpi):
    barriers = f"{PYTHON} {program('probe/barriers.py')}"
    by_python = f"{PYTHON} -c 'import os, sys; sys.exit(os.system(\"{barriers} 100\"))'"
    script = f"{barriers} 1 && {{ {barriers} 10 & {by_python} && wait $!; }}"
    run_job(["hpcprof", "run", "-o", tmp_path / "run", "sh", "-c", script], mpi=mpi, check=True)
    assert calls(hpcprof.load(tmp_path / "run")) == {"MPI_Barrier": (111, 0)}


def test_only_the_init_functions_are_exported():
    requires("nm")
    (library,) = Path(hpcprof.__file__).parent.glob("native/_probe*.so")
    listing = subprocess.run(["nm", "-D", library], capture_output=True, text=True).stdout
    assert set(re.findall(r"\bP?MPI_\w+", listing)) == {
        *("MPI_Init", "MPI_Init_thread", "PMPI_Init", "PMPI_Init_thread")
    }


# What the parameter under each letter of the table must look like.
ROLES = {
    "b": r"const void \*sendbuf",
    "n": r"(int|MPI_Count) (send|recv|origin_)?count",
    "v": r"const (int|MPI_Count) (send|recv)counts\[\]",
    "t": r"MPI_Datatype (datatype|sendtype|origin_datatype)",
    "y": r"const MPI_Datatype sendtypes\[\]",
    "N": r"(int|MPI_Count) recvcount",
    "V": r"const (int|MPI_Count) recvcounts\[\]",
    "T": r"MPI_Datatype recvtype",
    "Y": r"const MPI_Datatype recvtypes\[\]",
    "p": r"int (dest|target_rank)",
    "f": r"int (source|target_rank|rank|dest)",  # MPI_Precv_init calls its source dest
    "r": r"int root",
    "c": r"MPI_Comm comm(_old)?",
    "w": r"MPI_Win win",
    "o": r"MPI_Op op",
    "q": r"MPIO?_Request \*request",
    "Q": r"(const )?MPI_Request (\*request|array_of_requests\[\])",
    "k": r"int (count|incount|partitions)",
    "F": r"int \*(flag|outcount)",
    "-": r"(?!double|float).*",
}


def test_the_table_agrees_with_mpichs_header():
    requires("mpich")
    header = " ".join((BIN.parent / "include/mpi_proto.h").read_text().split())
    declared = dict(re.findall(r"int MPI_(\w+)\(([^)]*)\)", header))
    table = (ROOT / "hpcprof/native/mpi/calls.def").read_text()
    rows = dict(re.findall(r'^CALL\((\w+),.*"(.*)"\)', table, re.MULTILINE))
    assert len(rows) > 180
    for name, roles in rows.items():
        for form in {name, f"{name}_c"} & set(declared) | {name}:
            parameters = [] if declared[form] == "void" else declared[form].split(", ")
            for role, parameter in zip(roles, parameters, strict=True):
                assert re.fullmatch(ROLES[role], parameter), (form, role, parameter)
    # A request that went unnoted would be taken for the last one to have its handle.
    makers = {n.removesuffix("_c") for n, p in declared.items() if p.endswith("Request *request")}
    unwrapped = makers - {name for name, roles in rows.items() if roles.endswith(("q", "Q"))}
    assert unwrapped == {"Cancel"}


@pytest.mark.slow
@pytest.mark.parametrize(("abi_version", "counted"), [(-1, {"MPI_Send": (1, 12)}), (1, {})])
def test_open_mpi_6_keeps_its_handles_in_another_library(tmp_path, abi_version, counted):
    def build(name, *flags):
        return compile_program("probe/split_openmpi.c", tmp_path, None, flags=flags, name=name)

    core = build("libopen_mpi.so", "-DCORE", *SHARED)
    library = build(
        "libmpi.so", f"-DABI_VERSION={abi_version}", *SHARED, "-Wl,--no-as-needed", core
    )
    words = ["hpcprof", "run", "-o", tmp_path / "run", build("program", library, core)]
    assert run_job(words, check=True).stdout == "sent\n"
    assert calls(hpcprof.load(tmp_path / "run")) == counted

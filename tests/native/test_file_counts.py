"""The file probe's figures, against strace's and against what the programs are known to do."""

import os
import re
from pathlib import Path

import pytest

from tests.support.compilers import LAUNCHER_OF, compile_program
from tests.support.files import COUNTED, profiled, straced
from tests.support.jobs import PYTHON, program
from tests.support.requires import requires

MIB = 1 << 20
FORTIFIED = ["-O2", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"]


def assert_as_strace(command, rows, directory, unseen=()):
    expected = straced(command, directory / "bare")
    expected = {path: counts for path, counts in expected.items() if path not in unseen}
    used = rows[rows[COUNTED].sum(axis=1) > 0]
    assert dict(zip(used.index, used[COUNTED].values.tolist(), strict=True)) == expected


@pytest.mark.parametrize("flags", [FORTIFIED, pytest.param([], marks=pytest.mark.slow)])
def test_every_family_of_calls_in_c(tmp_path, flags):
    binary = compile_program("files/known.c", tmp_path, None, flags=flags)
    _, run, rows = profiled([binary], tmp_path / "job")
    assert_as_strace([binary], rows.drop("raw.dat"), tmp_path, unseen=["fifo", "raw.dat"])
    written = rows["bytes_written"][rows["bytes_written"] > 0].to_dict()
    assert written == {
        "plain.dat": 10_610,
        "copy.dat": 5000,
        "stdio.txt": 11_000,
        "wide.txt": 5,
        "sub/at.dat": 7 + 20 + len("inherited\n"),
        "sub/here.dat": 8,
    }
    assert list(rows.loc["plain.dat", ["syncs", "seeks", "mapped_bytes"]]) == [1, 1, 8192]
    assert list(rows.loc["sub/missing.dat", ["opens", "failed_opens"]]) == [0, 1]
    assert (rows["time_sec"] > 0).all() and (rows["meta_sec"] <= rows["time_sec"]).all()
    sizes = run.file_sizes[run.file_sizes["path"].str.endswith("/plain.dat")]
    assert dict(zip(sizes["low_bytes"], sizes["writes"], strict=True)) == {
        0: 0,
        1: 1,
        64: 2,
        512: 10,
    }

    mounted = os.popen(f"findmnt -n -o FSTYPE,TARGET -T {tmp_path}").read().split()[-2:]
    assert list(rows.loc["plain.dat", ["file_system", "mount"]]) == mounted
    # The raw writes are the remainder. The 20 MB through a socket, a pipe and a device are not.
    (unseen,) = run.files[run.files["kind"] == "not-observed"].itertuples()
    assert MIB <= unseen.bytes_written < 2 * MIB and 0 < unseen.bytes_read < MIB
    assert "raw system calls" in unseen.path


@pytest.mark.slow
@pytest.mark.parametrize("source", ["known.cpp", "known.f90"])
def test_streams_and_fortran_units(tmp_path, source):
    binary = compile_program(f"files/{source}", tmp_path, None)
    _, _, rows = profiled([binary], tmp_path / "job")
    assert_as_strace([binary], rows, tmp_path)
    for column in ("bytes_read", "bytes_written"):
        assert rows[column].to_dict() == {"text.txt": 100_000, "binary.dat": MIB}


def test_python_numpy_hdf5_workers_and_regions(tmp_path):
    _, run, rows = profiled([program("files/known.py")], tmp_path / "job")
    written = rows["bytes_written"].to_dict()
    assert MIB < os.path.getsize(tmp_path / "job/arrays.h5") <= written.pop("arrays.h5") + 4096
    workers = {f"worker{i}.txt": 1000 for i in range(3)}
    assert written == {"text.txt": 100_000, "binary.dat": MIB, **workers}
    assert list(rows["bytes_read"][["text.txt", "binary.dat"]]) == [100_000, MIB]
    regions = {(Path(row.path).name, row.region) for row in run.file_regions.itertuples()}
    assert regions >= {("text.txt", "save/text"), ("arrays.h5", "save")}
    assert "binary.dat" not in dict(regions)
    groups = run.files[run.files["kind"] == "group"].set_index("path")
    assert (
        groups.loc["(Python imports)", "files"] > 100
        and groups.loc["(shared libraries)", "opens"] > 10
    )
    assert not run.files["path"].str.contains("site-packages").any()


@pytest.mark.slow
def test_python_as_strace_counts_it(tmp_path):
    script = program("files/known.py")
    assert_as_strace([PYTHON, script], profiled([script], tmp_path / "job")[2], tmp_path)


@pytest.mark.parametrize("mpi", ["mpich", pytest.param("openmpi", marks=pytest.mark.slow)])
def test_mpi_io_calls_are_tied_to_their_file(tmp_path, mpi):
    binary = compile_program("files/mpi_io.c", tmp_path, mpi)
    _, run, rows = profiled([binary], tmp_path / "job", launcher=LAUNCHER_OF[mpi], ranks=2)
    assert list(rows.loc["shared.dat", "mpi_io_calls"]) == [4, 4]
    assert list(rows.loc["shared.dat", ["bytes_read", "bytes_written"]].sum()) == [2 * MIB] * 2
    assert list(rows.loc["own.1.dat", ["rank", "mpi_io_calls", "bytes_written"]]) == [1, 3, 1000]
    in_mpi_sec = run.mpi[run.mpi["call"].str.startswith("MPI_File")]["time_sec"].sum()
    assert rows["mpi_io_sec"].sum() >= 0.99 * in_mpi_sec > 0
    sharing = run.file_summary.set_index("path")["sharing"]
    assert sharing[f"{tmp_path}/job/shared.dat"] == "shared"
    assert sharing[f"{tmp_path}/job/own.*.dat"] == "one for each rank"


@pytest.mark.slow
def test_lammps_dumping_at_every_step(tmp_path):
    requires("lmp")
    melt = Path("/usr/share/lammps/examples/melt/in.melt").read_text()
    dumping = re.sub(r"(?m)^run\s.*", "dump 1 all atom 1 melt.dump\nrun 150", melt)
    (tmp_path / "in.melt").write_text(dumping)
    command = ["lmp", "-in", tmp_path / "in.melt"]
    _, run, rows = profiled(command, tmp_path / "job", launcher="mpirun", ranks=2)
    assert rows.loc["melt.dump", "bytes_written"] == os.path.getsize(tmp_path / "job/melt.dump")
    assert run.file_summary["path"][0] == run.files["path"][0] == f"{tmp_path}/job/melt.dump"
    assert not {finding.kind for finding in run.findings} & {"io-bound", "small-files"}


@pytest.mark.slow
def test_a_static_program_is_all_remainder(tmp_path):
    binary = compile_program("files/known.c", tmp_path, None, flags=["-static"])
    _, run, _ = profiled([binary], tmp_path / "job")
    assert list(run.files["kind"]) == ["not-observed"] and run.files["opens"].isna().all()
    assert run.files["bytes_written"].item() > MIB
    assert "linked statically" in run.fact("files_not_observed")


def test_switched_off_nothing_is_preloaded(tmp_path):
    command, env = ["cat", "/proc/self/maps"], {"HPCPROF_COLLECT_FILES": "off"}
    job, run, _ = profiled(command, tmp_path / "job", env=env)
    assert "_files." not in job.stdout and "libc" in job.stdout
    assert run.files.empty and run.fact("files_not_observed") == "switched off"

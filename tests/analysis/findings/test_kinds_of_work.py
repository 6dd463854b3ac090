"""Compute by kind of work, and the findings that rest on it."""

from pathlib import Path

import pytest

import hpcprof
from hpcprof.analysis import work_kinds
from hpcprof.store.schema import Stack
from hpcprof.text import format_seconds
from tests.support.file_rows import using
from tests.support.native_rows import put_samples
from tests.support.planted import finding, kinds

PRINTF = "fprintf@libc.so.6;__printf_fp_l@libc.so.6"
MIB = 1 << 20


def sampled(*stacks, files=None):
    def more(sheet):
        put_samples(sheet, stacks[sheet.rank % len(stacks)])
        if files is not None:
            using(*files)(sheet)

    return more


@pytest.mark.parametrize(
    ("function", "library", "kind"),
    [
        ("__vfprintf_internal", "libc.so.6", "formatting text"),
        ("std::ostream::_M_insert<double>", "libstdc++.so.6", "formatting text"),
        ("std::ostream::write", "libstdc++.so.6", None),
        ("__GI_____strtod_l_internal", "libc.so.6", "parsing text"),
        ("strtok", "libc.so.6", None),
        ("libz.so.1+0x40", "libz.so.1.2.13", "compressing"),
        ("solve", "libzoltan.so", None),
        ("mkl_dft_avx2_step", "libmkl_avx2.so.2", "FFT"),
        ("dgemm_kernel_HASWELL", "app", "BLAS"),
        ("free_energy", "app", None),
        ("operator new[]", "libstdc++.so.6", "allocating"),
        ("__memmove_avx_unaligned_erms", "libc.so.6", "copying"),
    ],
)
def test_the_table(function, library, kind):
    assert (*work_kinds.KINDS, None)[work_kinds.row_of(function, "native", library, "")] == kind


def test_a_helper_belongs_to_its_caller_and_fortran_io_is_text_only_if_it_formats(simulate):
    stacks = {
        f"main;save;{PRINTF};memcpy@libc.so.6": 4,
        "main;halo;memcpy@libc.so.6": 3,
        "main;save;_gfortran_transfer_real_write@libgfortran.so.5": 5,
        f"main;save;_gfortran_transfer_real_write@libgfortran.so.5;{PRINTF}": 2,
        "main;dump;_gfortran_transfer_array_write@libgfortran.so.5": 6,
        "main;solve": 80,
    }
    found = simulate({}, more=sampled(stacks)).compute_kinds
    assert found[["kind", "time_sec", "place"]].values.tolist() == [
        ["formatting text", 11, "save"],
        ["copying", 3, "halo"],
    ]


def test_one_rank_that_writes_text_is_the_cause_of_the_waiting(simulate):
    files = {
        "/out/field.csv": {"bytes_written": 900 * MIB, "writes": 9000, "write_sec": 1},
        "/out/restart.h5": {"bytes_written": 5000 * MIB, "writes": 50, "write_sec": 1},
    }
    writer = {f"main;save;{PRINTF}": 58, "main;solve": 40}
    other = {"main;solve": 40, "main;MPI_Waitall": 60}
    run = simulate({}, {"work": 0.4}, more=sampled(writer, other, files=[files, {}]))
    assert kinds(run) == {"text-io": (0,)}
    found = run.findings[0]
    assert "formatting numbers as text, mostly in save" in found.message
    assert found.message.endswith("it wrote 900 MiB to /out/field.csv")
    assert found.cost_sec == pytest.approx(58, abs=1)


def test_text_that_reaches_no_file_is_no_io(simulate):
    assert not simulate({}, more=sampled({f"main;{PRINTF}": 100}, files=[{}])).findings


def test_the_reference_blas_works_in_dgemm_itself(simulate):
    run = simulate({}, more=sampled({"main;dgemm_@libblas.so.3.11.0": 60, "main": 40}))
    found = finding(run, "reference-blas")
    assert "dgemm_ of /opt/lib/libblas.so.3.11.0" in found.message
    assert found.cost_sec == pytest.approx(45)
    tuned = {"main;dgemm_@libblas.so.3;dgemm_kernel_ZEN@libblas.so.3": 99, "main": 1}
    assert not simulate({}, more=sampled(tuned)).findings


def test_python_that_formats_on_its_own_lines_and_on_a_busy_node(simulate):
    stacks = {"main;PyOS_double_to_string@libpython3.so": 15, "main": 5}
    files = {"/out/a.csv": {"bytes_written": 90 * MIB, "writes": 900, "write_sec": 0.1}}
    run = simulate({"cpu": 0.2, "queued": 0.8}, more=sampled(stacks, files=[files]))
    assert finding(run, "text-io").cost_sec == pytest.approx(15, abs=0.5)


@pytest.mark.parametrize("name", ["pickling", "scorecard_pickled_mesh"])
def test_the_finding_the_kinds_and_the_budget_agree_on_pickling(name):
    run = hpcprof.load(Path(__file__).with_name("recorded") / f"{name}.h5")
    message = finding(run, "pickling").message
    kind = run.compute_kinds.set_index("kind").loc["pickling"]
    assert f"of the run ({format_seconds(kind['mean_sec'])})" in message
    assert run.budget_places.query("category == 'compute'")["place"].iloc[0] in message


@pytest.mark.parametrize(("cpu", "place"), [(1.0, "main (a.py:8)"), (0.3, "save")])
def test_an_earlier_runs_budget_names_python_lines_unless_they_slept(simulate, cpu, place):
    def more(sheet):
        put_samples(sheet, {"main;save@_pickle.so": 100 * cpu})
        sheet.put(0, Stack(-1, "main", "/src/a.py", 8, 100.0, 0.0))

    places = simulate({"cpu": cpu}, mpi=False, more=more).budget_places
    assert places.query("category == 'compute'")["place"].iloc[0] == place


@pytest.mark.parametrize(
    ("stack", "column", "setting"),
    [
        (f"_gfortran_st_write@libgfortran.so.5;{PRINTF}", "bytes_written", "In Fortran"),
        (PRINTF, "bytes_written", ""),
        (f"dump@liblammps.so.0;{PRINTF}", "bytes_written", "In LAMMPS"),
        ("read_data@liblammps.so.0;strtod@libc.so.6", "bytes_read", ""),
    ],
)
def test_only_the_library_that_handles_the_text_has_a_setting(simulate, stack, column, setting):
    """A BLAS loads libgfortran into programs of any language."""
    stacks = {f"main;{stack}": 60, "main;solve": 39, "main;_gfortran_pow@libgfortran.so.5": 1}
    files = {"/out/a.txt": {column: 900 * MIB}}
    advice = finding(simulate({}, more=sampled(stacks, files=[files])), "text-io").advice
    assert advice.partition(". ")[2].partition(",")[0] == setting

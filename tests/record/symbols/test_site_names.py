"""Call sites get the best name that their module allows."""

import os
import shutil
import subprocess

import pytest

from hpcprof.record.symbols.site_names import SiteNames
from hpcprof.record.symbols.spelling import readable
from hpcprof.wire.mpi_ledger import Module
from tests.support.compilers import compile_program
from tests.support.requires import requires
from tests.support.waiting import PATIENCE_SEC, wait_until

CELL = "grid::Cell<double>::operator()"
WITH_LINES = [f"{CELL} (shapes.cpp:15)", "hidden (shapes.cpp:23)"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    requires("addr2line", "objcopy", "strip")
    flags = ["-fPIE", "-pie", "-rdynamic", "-O0"]
    path = compile_program("probe/shapes.cpp", tmp_path_factory.mktemp("built"), None, flags=flags)
    return path, [int(word) for word in subprocess.check_output([path], timeout=60).split()]


@pytest.fixture
def path(built, tmp_path):
    return shutil.copy(built[0], tmp_path / "shapes")


def module_at(path):
    return Module(str(path), path.stat().st_size, int(path.stat().st_mtime))


def names_of(module, offsets):
    names = SiteNames(module.path)
    for offset in offsets:
        names.ask(module, offset)
    names.finish(PATIENCE_SEC)
    return [names.name(module, offset) for offset in offsets]


def test_function_and_line(built, path):
    assert names_of(module_at(path), built[1]) == WITH_LINES


def test_lines_from_a_separate_debug_file(built, path):
    subprocess.run(["objcopy", "--only-keep-debug", path, f"{path}.debug"], check=True)
    subprocess.run(["objcopy", "-S", f"--add-gnu-debuglink={path}.debug", path], check=True)
    assert names_of(module_at(path), built[1]) == WITH_LINES


def test_without_addr2line_the_symbol_table_names_functions(built, path, monkeypatch):
    monkeypatch.setenv("PATH", str(path.parent))
    assert names_of(module_at(path), built[1]) == [f"{CELL} (shapes)", "hidden (shapes)"]


def test_a_stripped_function_is_not_given_its_neighbours_name(built, path):
    subprocess.run(["strip", path], check=True)
    assert names_of(module_at(path), built[1]) == [f"{CELL} (shapes)", f"shapes+{built[1][1]:#x}"]


@pytest.mark.parametrize("fate", ["rebuilt", "deleted", "corrupt"])
def test_a_module_that_cannot_be_trusted_gives_offsets(built, path, fate):
    if fate == "corrupt":
        os.truncate(path, 5000)
    module = module_at(path)
    if fate == "rebuilt":
        os.utime(path, (0, module.mtime_sec + 60))
    elif fate == "deleted":
        path.unlink()
    assert names_of(module, built[1]) == [f"shapes+{offset:#x}" for offset in built[1]]


def test_a_stalled_addr2line_holds_up_nothing(built, path, monkeypatch):
    stalled = path.parent / "addr2line"
    stalled.write_text(f"#!/bin/sh\nexec {shutil.which('sleep')} 3600\n")
    stalled.chmod(0o755)
    monkeypatch.setenv("PATH", str(path.parent))
    names, site = SiteNames(str(path)), (module_at(path), built[1][1])
    names.ask(*site)
    wait_until(lambda: names.update(0.05))
    assert names.name(*site) == "hidden (shapes)"
    queued = module_at(path), built[1][0]
    names.ask(*queued)
    assert wait_until(lambda: names.update(0.05)) == [queued]
    assert names.finish(0) == []
    assert names.name(*queued) == f"{CELL} (shapes)"


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("solve.constprop.0", "solve"),
        ("__mesh_MOD_refine", "mesh::refine"),
        ("_ZN12_GLOBAL__N_14stepEi.cold", "(anonymous namespace)::step"),
        ("_Z4sortIdEmPT_", "sort<double>"),
        ("_ZN4gridlsIiEEiiT_", "grid::operator<< <int>"),
        ("_Z5solvev._omp_fn.1.cold", "solve._omp_fn.1"),
        ("_QMmeshPrefine", "mesh::refine"),
        ("set_mp_grid_", "set_mp_grid_"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("_Zbroken", "_Zbroken"),
        ("x" * 500, "x" * 197 + "..."),
    ],
)
def test_readable_names(symbol, name):
    assert readable(symbol) == name


def test_intels_fortran_modules():
    assert readable("mesh_mp_refine_", is_intel_fortran=True) == "mesh::refine"

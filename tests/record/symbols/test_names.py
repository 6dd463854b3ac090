"""One server names addresses for all the recorders of a job on a node."""

import lzma
import shutil
import subprocess

import psutil
import pytest

from hpcprof.record.symbols.names import Names
from tests.support.processes import command_line
from tests.support.requires import requires
from tests.support.sampled import build
from tests.support.waiting import PATIENCE_SEC, wait_until


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    requires("addr2line", "objcopy", "nm")
    path = build("stops.c", tmp_path_factory.mktemp("built"), "-g")
    symbols = subprocess.check_output(["nm", "--defined-only", path], text=True).splitlines()
    return path, {name: int(address, 16) for address, _, name in map(str.split, symbols)}


def ask(names, path, offset, *, lines=False):
    address = (str(path), path.stat().st_size, int(path.stat().st_mtime)), offset
    names.ask(address, lines=lines)
    names.update(PATIENCE_SEC)
    return (names.lines if lines else names.functions)[address]


def servers():
    children = psutil.Process().children()
    return {child for child in children if "symbols.server" in command_line(child)}


def test_recorders_share_one_lookup_and_the_server_ends_with_the_last(built, tmp_path, monkeypatch):
    counting = tmp_path / "addr2line"
    counting.write_text(
        f'#!/bin/sh\necho >>{tmp_path}/runs\nexec {shutil.which("addr2line")} "$@"\n'
    )
    counting.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    others, recorders = servers(), [Names(str(tmp_path)) for _ in range(3)]
    for names in recorders:
        assert ask(names, built[0], built[1]["sleeps"], lines=True)[1][0] == "sleeps"
    assert (tmp_path / "runs").read_text() == "\n"
    (server,) = servers() - others
    for names in recorders:
        names.close()
    wait_until(lambda: server not in servers())


def test_another_rank_takes_over_from_a_server_that_was_killed(built, tmp_path):
    others, first, second = servers(), Names(str(tmp_path)), Names(str(tmp_path))
    assert ask(first, built[0], built[1]["main"]) == ask(second, built[0], built[1]["main"])
    (server,) = servers() - others
    server.kill()
    server.wait(PATIENCE_SEC)
    assert ask(second, built[0], built[1]["sleeps"]) == "sleeps"
    first.close()
    second.close()


def test_symbols_that_are_packed_into_a_stripped_file(built, tmp_path):
    path, symbols = tmp_path / "stops", tmp_path / "symbols"
    subprocess.run(["objcopy", "--only-keep-debug", "--strip-debug", built[0], symbols], check=True)
    symbols.write_bytes(lzma.compress(symbols.read_bytes()))
    packing = ["objcopy", "-S", f"--add-section=.gnu_debugdata={symbols}", built[0], path]
    subprocess.run(packing, check=True)
    names = Names(str(tmp_path))
    assert ask(names, path, built[1]["sleeps"] + 1) == "sleeps"
    names.close()

"""The readers of ELF files and unwind tables take damaged input, under the sanitizers."""

import random

import pytest

from hpcprof.record.symbols.server import _Known
from tests.support.jobs import ROOT, run_job
from tests.support.sampled import build

SANITIZERS = ("-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    return build("everywhere.c", tmp_path_factory.mktemp("victim"), "-rdynamic", "-pthread", "-ldl")


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harness")
    return build("damaged_elf.c", folder, *SANITIZERS, "-D_GNU_SOURCE", f"-I{ROOT}/hpcprof/native")


@pytest.mark.parametrize("rounds", [400, pytest.param(3000, marks=pytest.mark.slow)])
def test_the_unwinder_and_the_symbol_tables(harness, victim, rounds):
    job = run_job([harness, victim, rounds], env={"ASAN_OPTIONS": "detect_leaks=0"}, check=True)
    whole_when_intact, whole_when_damaged = map(int, job.stdout.split())
    assert whole_when_intact > 0  # so the walks go deep
    assert whole_when_damaged > 0


def test_the_name_server_outlives_any_file(victim, tmp_path):
    intact, chance, n_named = victim.read_bytes(), random.Random(0), []
    addresses = list(range(0x1000, 0x2000, 64))
    for number in range(300):
        data = bytearray(intact)
        for _ in range(number % 30):  # the file's header, and the tables at its end
            data[chance.choice([chance.randrange(64), -chance.randrange(1, 5000)])] ^= 255
        path = tmp_path / "damaged"
        path.write_bytes(data if number % 7 < 6 else data[: chance.randrange(len(data))])
        known = _Known((str(path), path.stat().st_size, int(path.stat().st_mtime)))
        known.name(addresses)
        n_named.append(sum(map(bool, known.names.values())))
    assert n_named[0] > 10
    assert min(n_named) == 0

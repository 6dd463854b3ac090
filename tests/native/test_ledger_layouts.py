"""The readers in hpcprof/wire agree with the C structs: every field, size and constant.

A C program gives each field its own value, in the last row of each table. So a field that has
moved, or a row or table of another size, makes the reader find other values.
"""

import os

from hpcprof.wire import file_ledger, ledger, mpi_ledger, region_ledger, stack_ledger
from tests.support.compilers import compile_program
from tests.support.jobs import ROOT, run_job


def written_by_c(name, reading_side, directory):
    """The ledger that tests/programs/ledgers/NAME.c fills, once its constants have agreed."""
    flags = [f"-I{ROOT}/hpcprof/native"]
    program = compile_program(f"ledgers/{name}.c", directory, None, flags=flags)
    lines = run_job([program, directory / "ledger"], check=True).stdout.splitlines()
    constants = {key: int(value) for key, value in map(str.split, lines)}
    assert constants == {key: getattr(reading_side, key) for key in constants}
    with open(directory / "ledger", "r+b") as file:
        return ledger.Ledger(file.fileno(), os.getpid(), lambda: 0.25)


def test_the_mpi_ledger(tmp_path):
    mapped = written_by_c("mpi", mpi_ledger, tmp_path)
    assert (mapped.kind, mapped.ns_per_unit()) == (ledger.MPI, 0.25)
    reader, last_site = mpi_ledger.MpiLedger(mapped), mpi_ledger.MAX_SITES - 1
    assert reader.library() == mpi_ledger.Library(
        abi="abi", version="version", not_observed="reason"
    )
    assert reader.status() == mpi_ledger.ProbeState(
        stage=mpi_ledger.FINALIZE, world_rank=-1, world_size=2, init_at=3, running_at=4,
        finalize_at=5, done_at=6, detached_at=7, abort_at=8, abort_code=-9,
        n_threads=mpi_ledger.MAX_THREADS, n_modules=mpi_ledger.MAX_MODULES,
        n_sites=mpi_ledger.MAX_SITES, n_peers=mpi_ledger.MAX_PEERS, paused=10,
    )  # fmt: skip
    assert reader.threads()[-1] == mpi_ledger.Thread(
        since=11, site=12, peer=-13, wait=14, returned_at=15, polling_since=16, poll_at=17,
        thread_id=18, wait_offset=19,
    )  # fmt: skip
    assert reader.sites()[last_site] == (22, 23, 24)
    module = mpi_ledger.Module(path="/solver", size_bytes=20, mtime_sec=21)
    assert reader.place(last_site) == ("MPI_Send", module, 25)
    assert reader.sizes(last_site) == {0: 26, 2**53: 27}
    assert list(reader.peers()) == [(28, 29, 30)]


def test_the_ledger_of_regions(tmp_path):
    mapped = written_by_c("regions", region_ledger, tmp_path)
    assert (mapped.kind, mapped.ns_per_unit()) == (ledger.REGIONS, 1.0)
    reader, last_path = region_ledger.RegionLedger(mapped), region_ledger.MAX_PATHS - 1
    assert reader.threads()[-1] == region_ledger.ThreadWaits(
        thread_id=1, mpi=2, blocked=3, blocked_since=4, mpi_at_since=5
    )
    assert reader.open_entries() == [
        region_ledger.OpenEntry(
            path=6, is_wait=7, repeats=8, thread_id=9, start=10, mpi_at_start=11
        )
    ]
    assert reader.phases() == {
        "train": region_ledger.PhaseTotals(
            epochs=13, time_sec=14, samples=15, rate_sum=16, rated=17
        )
    }
    assert reader.totals()[last_path] == region_ledger.PathTotals(
        counts=18, time=19, mpi=20, blocked=21, shortest=22, longest=23, task_no=-24, is_wait=25,
        memory_counts=26, memory_bytes=-27, peak_bytes=28,
    )  # fmt: skip
    assert reader.label(last_path) == (29, "step")
    assert reader.bins(last_path, region_ledger.N_BINS - 2, region_ledger.N_BINS - 1) == (0, 31)


def test_the_ledger_of_stacks(tmp_path):
    mapped = written_by_c("stacks", stack_ledger, tmp_path)
    reader = stack_ledger.StackLedger(mapped)
    parent, function, file, *figures = reader.nodes()[-1]
    assert (mapped.kind, reader.own_cpu_ns()) == (ledger.STACKS, 2)
    assert (reader.text(function), reader.text(file)) == ("solve", "solver.py")
    assert (parent, figures) == (-1, [1, 4, 5])
    assert reader.here() == stack_ledger.Here(function, file, line=1, since_ns=6, seen_ns=7)


def test_the_file_ledger(tmp_path):
    mapped = written_by_c("files", file_ledger, tmp_path)
    memory, n_names = mapped.memory, file_ledger.MAX_NAMES
    assert mapped.kind == ledger.FILES
    assert file_ledger.counts(memory) == (1, 2, 3, n_names, 4, file_ledger.MAX_THREADS, 5, 6, 7)
    assert file_ledger.slots(memory)[-1] == (8, 9, 10, 11, -12, 13, 14, 15, 16, 17, 18)
    assert list(file_ledger.cells(memory)) == [(19, 20, 21)]
    assert file_ledger.name(memory, n_names - 1) == (b"/a/*/*.jpg", file_ledger.ALIKE + 1, 22, True)
    assert file_ledger.unpack_totals(file_ledger.packed_totals(memory)[-1]) == file_ledger.Totals(
        bytes_moved=(223, 127), other_times=(24, 28, 31, 33, 35), main_times=(25, 29, 32, 34, 36),
        files=37, opens=38, failed_opens=39, syncs=40, seeks=41, others=42, mapped_bytes=43,
        mpi_calls=44, mpi_time=45, read_sizes=(26, *[0] * 8), write_sizes=(*[0] * 8, 30),
    )  # fmt: skip

"""A simulated job of any size, whose batches are cut by the real sheet.

    python -m benchmarks.big_run DIR [--ranks 4096] [--hours 24] [--killed]

Each rank has 50 regions of 16 duration bins, 24 MPI call sites, 6 peers and a full series of
resources and of moments, all with random figures of its own. Every region and call changes at every
tick. Rank 3 is a straggler. Cutting batches is slow, so ranks from 256 on repeat the figures of
earlier ones, under a host and a process of their own.
"""

import argparse
import contextlib
import functools
import json
import random
import struct
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpcprof.record.recorder.ticks import tick_interval
from hpcprof.store import (
    batch,
    framing,
    instants,
    journal,
    profile,
    schema,
)
from hpcprof.store.rundir import JOURNAL, JOURNAL_SUFFIX, PROFILE
from hpcprof.store.series import Series
from hpcprof.store.sheet import Sheet

RANKS_PER_NODE = 64
N_REGIONS, N_BINS, N_SITES, N_PEERS = 50, 16, 24, 6
RESOURCE_ROWS = 360
STRAGGLER = 3
N_DISTINCT = 256
_CALLS = ("MPI_Allreduce", "MPI_Irecv", "MPI_Isend", "MPI_Waitall", "MPI_Bcast", "MPI_Barrier")
_STEPS_PER_SEC = 20

Stage = dict[str, bytearray]  # by host: one tick's frames of all its ranks


def tick_times(hours: float) -> list[float]:
    """When a recorder ticks: each second at first, and in the end each minute."""
    times = [0.0]
    while times[-1] < hours * 3600:
        times.append(min(times[-1] + tick_interval(times[-1]), hours * 3600))
    return times


class SimulatedRank:
    def __init__(self, rank: int, n_ranks: int, start_unix_sec: float) -> None:
        self.sheet = sheet = Sheet(rank, n_ranks)
        self.host = host_of(rank)
        self._start_unix_sec = start_unix_sec
        self._random = random.Random(rank).random
        self._waiting = 0.05 if rank == STRAGGLER else 0.25 + 0.05 * self._random()
        self._elapsed_sec = self._cpu_sec = self._wait_sec = 0.0
        self._rss_bytes = self._peak_bytes = self._read_bytes = self._write_bytes = 0
        self._least_ns = [int(1e5 * (1 + self._random())) for _ in range(N_REGIONS)]
        self._binned_steps = self._n_moments = self._level = 0
        self._met = 0, 0
        self._bin_shares = [self._random() / N_BINS * 2 for _ in range(N_REGIONS * N_BINS)]
        peaks = [lambda point: point.rss_bytes, lambda point: point.cpu_percent]
        self._resources = Series(sheet, None, RESOURCE_ROWS, lambda p: p.elapsed_sec, peaks)
        sheet.fact("job", _job(n_ranks))
        sheet.fact("process", _process(rank, n_ranks))
        sheet.fact("cpus", {"allowed": str(rank % RANKS_PER_NODE), "host": RANKS_PER_NODE})
        sheet.fact("memory_limit", {"bytes": 256 << 30, "source": "cgroup"})
        sheet.fact("mpi", {"library": "MPICH Version: 4.2.0", "abi": "mpich"})

    def sample(self, elapsed_sec: float) -> None:
        """Add a point of resources, and leave the rest of the sheet as it is."""
        passed, self._elapsed_sec = elapsed_sec - self._elapsed_sec, elapsed_sec
        busy = 0.95 + 0.05 * self._random()
        self._cpu_sec += passed * busy
        self._wait_sec += passed * self._waiting * (0.9 + 0.2 * self._random())
        self._rss_bytes = (1 << 30) + 4096 * int(20_000 * self._random())
        self._peak_bytes = max(self._peak_bytes, self._rss_bytes)
        self._read_bytes += int(passed * 1e4 * self._random())
        self._write_bytes += int(passed * 1e5 * self._random())
        totals = self._cpu_sec, self._wait_sec, self._read_bytes, self._write_bytes
        point = schema.Resource(elapsed_sec, 100 * busy, self._rss_bytes, *totals, schema.NAN, -1)
        self._resources.add(point._replace(runnable_sec=self._cpu_sec / 300))

    def tick(self, elapsed_sec: float, *, last: bool = False) -> bytes:
        self.sample(elapsed_sec + 0.001 * self._random())
        self._resources.write()
        steps = int(elapsed_sec * _STEPS_PER_SEC)
        self._put_regions(steps, last)
        self._put_mpi(steps, last)
        self.put_moments(elapsed_sec)
        status = schema.Status(
            self.host,
            self._start_unix_sec,
            self._elapsed_sec,
            tick_interval(elapsed_sec),
            cpu_sec=self._cpu_sec,
            runnable_sec=self._cpu_sec / 300,
            system_sec=self._cpu_sec / 70,
            busy_threads=1,
            rss_bytes=self._rss_bytes,
            peak_bytes=self._peak_bytes,
            read_bytes=self._read_bytes,
            write_bytes=self._write_bytes,
            io_sec=0.0,
            wait_sec=self._wait_sec,
            oom_kills=0,
            own_cpu_sec=self._cpu_sec / 5000,
            own_rss_bytes=11 << 20,
            ended=int(last),
            exit_status=0 if last else -1,
        )
        self.sheet.put(None, status)
        return self.sheet.cut(last=last)

    def _put_regions(self, steps: int, last: bool) -> None:
        """One step, with seven parts of six kernels each."""
        put = self.sheet.put
        for row, least_ns in enumerate(self._least_ns):
            parent = -1 if row == 0 else 0 if row < 8 else 1 + (row - 8) // 6
            share = (1.0 if row == 0 else 1 / 7.5 if row < 8 else 1 / 48) * 1e9
            share *= 1 - 1e-4 * self._random()
            time_ns, wait_ns = int(share * self._elapsed_sec), int(share * self._wait_sec)
            name = "step" if row == 0 else f"part_{row}" if row < 8 else f"kernel_{row}"
            span = least_ns, least_ns * 16 + row
            put(row, schema.Region(name, parent, 0, -1, steps, time_ns, wait_ns, *span))
        if last or 4 * steps > 5 * self._binned_steps:  # when the recorder resends bins
            self._binned_steps = steps
            for i, share in enumerate(self._bin_shares):
                row, number = divmod(i, N_BINS)
                doubling, quarter = divmod(number, 4)
                low, width = (4 + quarter) << (15 + doubling), 1 << (15 + doubling)
                if counts := int(steps * share):
                    put(i, schema.RegionBin(row, low, low + width, counts))

    def _put_mpi(self, steps: int, last: bool) -> None:
        put, rank, n_ranks = self.sheet.put, self.sheet.rank, self.sheet.n_ranks
        span_ns, wait_ns = int(self._elapsed_sec * 1e9), int(self._wait_sec * 1e9)
        put(None, schema.MpiStatus(rank, n_ranks, 10**8, 0, span_ns, wait_ns, 3 if last else 1))
        for i in range(N_SITES):
            call, site = _CALLS[i % len(_CALLS)], f"exchange_{i} (halo.c:{40 + 9 * i})"
            time_ns = int(wait_ns / N_SITES * (1 - 1e-4 * self._random()))
            sent_bytes = steps * {"MPI_Isend": 65_536, "MPI_Allreduce": 8}.get(call, 0)
            put(i, schema.MpiCall(call, site, steps, time_ns, sent_bytes))
        for call, low_bytes in (("MPI_Isend", 65_536), ("MPI_Allreduce", 8)):
            put(call, schema.MpiSize(call, low_bytes, 4 * steps))
        for peer in {(rank + step) % n_ranks for step in (-256, -16, -1, 1, 16, 256)}:
            messages = 4 * steps // N_PEERS
            put(peer, schema.MpiPeer(peer, messages, messages * 65_536))

    def put_moments(self, elapsed_sec: float) -> None:
        """Most calls outlast the straggler's gap. Each node's clock is a few microseconds off."""
        put, rank, n_ranks = self.sheet.put, self.sheet.rank, self.sheet.n_ranks
        draw, world = self._random, n_ranks << 32 | 1
        level, slots = _slots(self._start_unix_sec, elapsed_sec, n_ranks)
        first = self._n_moments if self._level == level else 0
        self._level, self._n_moments = level, len(slots)
        put(None, schema.MomentStatus(level, 0))
        put(world, schema.Group(world))
        start_ns = int(self._start_unix_sec * 1e9)
        for row, slot in enumerate(slots[first:], first):
            step = ((slot << instants.SLOT_BITS) - start_ns) * _STEPS_PER_SEC // 10**9
            before_ns, after_ns = int(1e7 * draw()) & ~255, int(1e7 * draw()) & ~255
            site, part = int(N_SITES * draw()), int(42 * draw()) + 8
            if draw() < self._waiting:
                site += {1: 2, 2: 1}.get(site % len(_CALLS), 0)  # MPI_Irecv and MPI_Isend are quick
                peer = -1 if _CALLS[site % len(_CALLS)] == "MPI_Waitall" else schema.WHOLE_GROUP
                what = schema.IN_MPI, before_ns, after_ns + 10**7, 0, site, peer, 0x80010003
                put(row, schema.Moment(slot, *what, world, step + 1, "", "", "", ""))
            else:
                what = schema.OUTSIDE, before_ns, 10**7 if rank == STRAGGLER else after_ns, 0, site
                place = f"step/part_{1 + (part - 8) // 6}", f"kernel_{part} from step", "compute"
                put(row, schema.Moment(slot, *what, -1, 0, world, step, *place, ""))
        steps = int(elapsed_sec * _STEPS_PER_SEC)
        stride = 1 << (steps // 32).bit_length()
        if (stride, steps // stride) != self._met:
            self._met = stride, steps // stride
            for row, step in enumerate(range(stride, steps + 1, stride)):
                time_ns, ahead_ns = int(1e7 * draw()), rank // RANKS_PER_NODE % 4 * 3000
                leave_ns = start_ns + step * 10**9 // _STEPS_PER_SEC + ahead_ns + int(1e3 * draw())
                put(row, schema.Meeting(world, step, leave_ns - time_ns, time_ns))


@functools.lru_cache(maxsize=16)
def _slots(start_unix_sec: float, elapsed_sec: float, n_ranks: int) -> tuple[int, list[int]]:
    level = instants.level_for(int(elapsed_sec * 1e9), instants.most_instants(n_ranks))
    first, last = (
        int((start_unix_sec + sec) * 1e9) >> instants.SLOT_BITS + level for sec in (0, elapsed_sec)
    )
    return level, [instants.slot_of_cell(cell, level) for cell in range(first + 1, last)]


def host_of(rank: int) -> str:
    return f"node{rank // RANKS_PER_NODE:05}"


def _process(rank: int, n_ranks: int) -> dict[str, object]:
    local = {"local_rank": rank % RANKS_PER_NODE, "local_size": min(RANKS_PER_NODE, n_ranks)}
    process = {"pid": 4000 + rank, "pid_start_ticks": 99_000 + rank, "pid_namespace": 1}
    return process | local | {"boot_id": f"boot-of-{host_of(rank)}"}


def own_texts(rank: int, n_ranks: int) -> list[bytes]:
    """Those in which a rank differs from the one that it repeats."""
    return [host_of(rank).encode(), json.dumps(_process(rank, n_ranks)).encode()]


def model_of(rank: int) -> int:
    """The rank whose figures this one has. There is only one straggler."""
    return rank % N_DISTINCT + (rank >= N_DISTINCT and rank % N_DISTINCT == STRAGGLER)


class _Model:
    """A frame, from which those of other ranks are made without compressing it again."""

    def __init__(self, frame: bytes) -> None:
        self._head = head = framing.header(frame)
        numbers = {text: number for number, text in batch.decode(frame).texts}
        self._numbers = [numbers.get(text) for text in own_texts(head.rank, head.n_ranks)]
        deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
        plain = zlib.decompress(frame[framing.HEADER.size :], -zlib.MAX_WBITS)
        self._unfinished = deflater.compress(plain) + deflater.flush(zlib.Z_FULL_FLUSH)

    def of(self, rank: int) -> bytes:
        version, flags, _, n_ranks, sequence, _ = self._head
        tail = b""  # defines texts again, and the later definition counts
        if None not in self._numbers:
            for number, text in zip(self._numbers, own_texts(rank, n_ranks), strict=True):
                tail += batch.SECTION.pack(batch.TEXTS, 1, 0)
                tail += batch.TEXT.pack(number, len(text)) + text
        payload = self._unfinished + struct.pack("<BHH", 1, len(tail), len(tail) ^ 0xFFFF) + tail
        head = framing.HEADER.pack(b"", 0, version, flags, rank, n_ranks, sequence, len(payload))
        checked = head[8:] + payload
        return framing.MAGIC + struct.pack("<I", zlib.crc32(checked)) + checked


def _job(n_ranks: int) -> dict[str, object]:
    collectors = dict.fromkeys(("regions", "mpi", "resources"), True)
    config = {"output": None, "interval": None, "gather": "journal", "labels": {}}
    return {
        "command": ["./solver", "input.yaml"],
        "program": "solver",
        "directory": "/scratch/simulated",
        "user": "simulated",
        "launcher": "srun",
        "launch_id": "1.0",
        "size": n_ranks,
        "labels": {"model": "simulated"},
        "config": config | {"collectors": collectors, "thresholds": {}},
        "versions": {"hpcprof": "simulated"},
        "environment": {},
        "slurm": None,
    }


def stages(
    n_ranks: int, hours: float, n_ticks: int | None = None, *, only_distinct: bool = False
) -> list[Stage]:
    """The job's batches by tick, the last of which ends it.

    With `n_ticks`, only so many of the last ticks are cut. The first of those holds all that came
    before, so the tables come out as large as from every tick.
    """
    times = tick_times(hours)
    cut = times[-(n_ticks or len(times)) :]
    earlier = times[: len(times) - len(cut)]
    n_kept = min(len(earlier), max(RESOURCE_ROWS - len(cut), 0))
    earlier = [earlier[i * len(earlier) // n_kept] for i in range(n_kept)]
    start_unix_sec = time.time() - hours * 3600 - 3600  # long enough ago to be taken for dead
    result: list[Stage] = [{} for _ in cut]
    models = []
    for number in range(min(n_ranks, N_DISTINCT)):
        rank = SimulatedRank(number, n_ranks, start_unix_sec)
        for elapsed_sec in earlier:
            rank.sample(elapsed_sec)
        if earlier:  # past the early batches, most of which repeat every total
            rank.sheet.sequence = 65
        frames = []
        for stage, elapsed_sec in zip(result, cut, strict=True):
            frame = rank.tick(elapsed_sec, last=stage is result[-1])
            frames.append(frame if frames else rank.sheet.checkpoint())
            stage.setdefault(rank.host, bytearray()).extend(frames[-1])
        models.append(list(map(_Model, frames)) if n_ranks > N_DISTINCT else [])
    for number in range(N_DISTINCT, 0 if only_distinct else n_ranks):
        for stage, model in zip(result, models[model_of(number)], strict=True):
            stage.setdefault(host_of(number), bytearray()).extend(model.of(number))
    return result


def play(directory: Path, ticks: Sequence[Stage]) -> None:
    """Append these ticks to the journals."""
    (directory / JOURNAL).mkdir(parents=True, exist_ok=True)
    for stage in ticks:
        for host, frames in stage.items():
            with contextlib.closing(journal.Appender(directory, host)) as appender:
                appender.append(bytes(frames))


def journal_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in (directory / JOURNAL).glob(f"*{JOURNAL_SUFFIX}"))


def peak_bytes(pid: int) -> int:
    """Unlike ru_maxrss, this does not include what the process had before its exec."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM:"))


def writer_command(directory: Path) -> list[str]:
    return [sys.executable, "-m", "hpcprof.record.writer", str(directory)]


@contextlib.contextmanager
def running_writer(directory: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """The real writer, which is killed when the block ends."""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(writer_command(directory), **pipes) as writer:
        try:
            yield writer
        finally:
            writer.kill()


def wait_for_writer(directory: Path, writer: "subprocess.Popen[bytes]") -> None:
    """Until the live profile has all that is in the journals."""
    wanted = journal_bytes(directory)
    while writer.poll() is None:
        with contextlib.suppress(FileNotFoundError), profile.opened(directory / PROFILE) as live:
            if sum(live.progress.offsets.values()) == wanted:
                return
        time.sleep(0.1)
    raise RuntimeError(f"the writer ended with status {writer.returncode}")


def make_killed(directory: Path, ticks: Sequence[Stage]) -> None:
    """A run whose writer was killed with two ticks yet to flush, and whose ranks never ended."""
    play(directory, ticks[:-3])
    with running_writer(directory) as writer:
        wait_for_writer(directory, writer)
    play(directory, ticks[-3:-1])


def make_closed(directory: Path, ticks: Sequence[Stage]) -> None:
    play(directory, ticks)
    subprocess.run(writer_command(directory), input=b"", capture_output=True, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the directory of a simulated run.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--ranks", type=int, default=4096)
    parser.add_argument("--hours", type=float, default=24.0)
    parser.add_argument("--killed", action="store_true")
    args = parser.parse_args()
    if args.directory.exists():
        parser.error(f"{args.directory} exists")
    make = make_killed if args.killed else make_closed
    make(args.directory, stages(args.ranks, args.hours, n_ticks=4 if args.killed else 1))


if __name__ == "__main__":
    main()

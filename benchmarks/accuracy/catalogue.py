"""The jobs of the scorecard, and the true cause of each. Their programs are in jobs/."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    source: str
    cause: str | None = None  # the kind of finding that is true; None for a healthy job
    place: str = ""  # words by which the finding shows that it knows where
    culprit: int | None = None  # the only rank to blame; -1 is the last
    least_ranks: int = 2
    most_ranks: int = 4  # as far as there are cores
    has_master: bool = False  # one more rank, which mostly sleeps and so needs no core
    threads: tuple[int, int] = (1, 1)  # for each rank: as it is, and fixed
    mpirun_binds: bool = False  # until it is fixed
    has_neighbours: bool = False  # other processes use its cores, until it is fixed
    before: tuple[str, ...] = ()  # words for `hpcprof run`
    alias: str = ""

    @property
    def name(self) -> str:
        return self.alias or self.source.partition(".")[0]

    @property
    def saves_time(self) -> bool:
        return self.cause not in (None, "memory-growth")


_ALONE = {"least_ranks": 1, "most_ranks": 1}
JOBS = (
    Job("slab.c", "straggler", "pair_forces", culprit=-1),
    Job("root_solver.f90", "straggler", "solve_field", culprit=0),
    Job("sunlight.f90", "moving-straggler", "photolysis"),
    Job("histogram.c", "small-messages", "sum_bins"),
    Job("global_sum.f90", "communication-bound", "MPI_Allreduce"),
    Job("ascii_fields.f90", "text-io", "eta.out", culprit=0),
    Job("ascii_input.c", "text-io", "boundary", least_ranks=1),
    Job("synced_probes.c", "io-bound", "sync", least_ranks=1),
    Job("flushed_events.c", "io-bound", "tiny writes", least_ranks=1),
    Job("file_per_read.py", "small-files", "reads", least_ranks=1),
    Job("hybrid.c", "binding", "--bind-to none", threads=(2, 2), mpirun_binds=True, **_ALONE),
    Job("blas_threads.py", "oversubscribed", "OMP_NUM_THREADS", threads=(2, 1)),
    Job("stencil.c", "contended", "queued", has_neighbours=True, alias="busy_node"),
    Job("leaked_faces.c", "memory-growth", "exchange_faces"),
    Job("kept_buffers.py", "memory-growth", "kept_buffers.py:"),
    Job("large_index.py", "gc-pauses", "large_index.py:", least_ranks=1),
    Job("pickled_mesh.py", "pickling", "pickled_mesh.py:"),
    Job("polling_master.py", "idle-ranks", "polling_master.py:", culprit=0),
    Job(
        "serial_pool.py", "idle-ranks", "prepare", has_master=True, before=("-m", "mpi4py.futures")
    ),
    Job("growing_history.py", "slowdown", "train", least_ranks=1),
    Job("remote_samples.py", "data-loading", "remote_samples.py:", **_ALONE),
    Job("accumulation.py", "communication-bound", "no_sync"),
    Job("stencil.c"),
    Job("checkpoints.c"),
    Job("krylov.f90"),
    Job("mesh_setup.f90"),
    Job("monte_carlo.py", least_ranks=1),
    Job("task_farm.py"),
    Job("blas_threads.py", threads=(2, 2), alias="threaded_blas", **_ALONE),
    Job("training.py"),
)

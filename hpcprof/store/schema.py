"""The tables of a run: what a batch carries, and what the profile keeps.

Every table works alike. A rank owns numbered rows, a row holds totals and never differences, and
the copy with the highest sequence number wins. So a lost, repeated or late batch cannot corrupt a
sum. A series is a table whose row numbers are reused: each row is a true point, in no order.

An `int` is stored as int64, a `float` as float64, and a `str` as the number of a text. What was
not observed is -1, NaN or the empty text. `elapsed_sec` counts from the rank's own start.

To add a table, declare it here with a new number. To add a column, put it last, with "not
observed" as its default. Older runs then read as not observed, with no other change. Never remove,
reorder or retype a column, and never reuse a number.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

FORMAT_VERSION = 2  # of the layout around the tables; new tables and columns leave it as it is
NAN = float("nan")
NOT_OBSERVED = {int: -1, float: NAN, str: 0}  # as stored: text number 0 is the empty text
Row = TypeVar("Row", bound=NamedTuple)

TABLES: dict[str, type[NamedTuple]] = {}
NAMES: dict[int, str] = {}  # by a table's number in a batch, which is below 255
SERIES: set[str] = set()


def table(name: str, number: int, *, series: bool = False) -> Callable[[type[Row]], type[Row]]:
    def declare(row: type[Row]) -> type[Row]:
        if name in TABLES or number in NAMES:
            raise ValueError(f"table {number}, {name}: that name or number is taken")
        TABLES[name], NAMES[number] = row, name
        if series:
            SERIES.add(name)
        return row

    return declare


@table("facts", 0)
class Fact(NamedTuple):
    """Something that a rank learns once. The value is JSON; facts.py lists the keys."""

    key: str
    value: str


@table("status", 1)
class Status(NamedTuple):
    """A rank's one row about itself, sent at every tick. Figures cover its whole process tree."""

    host: str
    start_unix_sec: float
    elapsed_sec: float
    interval_sec: float  # until the next tick
    cpu_sec: float = NAN
    runnable_sec: float = NAN  # threads were ready to run but had no core
    busy_threads: int = -1  # the most that were running or ready for over a fifth of one tick
    rss_bytes: int = -1  # shared pages counted once
    peak_bytes: int = -1
    read_bytes: int = -1  # through read calls, cached or not
    write_bytes: int = -1
    io_sec: float = NAN  # the main process was seen in file I/O
    wait_sec: float = NAN  # in MPI or in `wait=True` regions
    oom_kills: int = -1  # in the job's cgroup, since the rank started
    own_cpu_sec: float = NAN  # the recorder's, and that of hpcprof's threads in the program
    own_rss_bytes: int = -1
    dropped_records: int = 0  # the channel was full
    ended: int = 0
    exit_status: int = -1
    exit_signal: int = 0
    stop_signal: int = 0  # the first TERM, INT, HUP, QUIT or XCPU that reached the recorder
    stop_elapsed_sec: float = NAN
    system_sec: float = NAN  # the part of cpu_sec spent in the kernel


@table("resources", 2, series=True)
class Resource(NamedTuple):
    """A series: one point a tick. Totals so far stay exact when points are thinned out."""

    elapsed_sec: float
    cpu_percent: float  # over the tick that ended here; 100 is one core
    rss_bytes: int = -1  # the most seen in that tick
    cpu_sec: float = NAN
    wait_sec: float = NAN
    read_bytes: int = -1
    write_bytes: int = -1
    gpu_busy_sec: float = NAN  # mean over the rank's devices
    gpu_memory_bytes: int = -1
    runnable_sec: float = NAN
    file_sec: float = NAN  # in file calls, over all threads
    file_bytes: int = -1  # read from files and written to them
    private_bytes: int = -1  # the most seen in that tick
    shared_bytes: int = -1  # the rank's part of the node's shared memory
    touched_bytes: int = -1  # all the shared memory that its largest process has touched
    mapped_bytes: int = -1  # addresses of files and of shared memory, touched or not
    loader_sec: float = NAN  # the driving thread was in a PyTorch DataLoader
    gc_sec: float = NAN
    asleep_sec: float = NAN  # Activity's asleep_sec and idle_sec together


@table("regions", 3)
class Region(NamedTuple):
    """A call path, summed over threads. Times include children, and entries still open."""

    name: str
    parent: int  # the row of the enclosing path; -1 at the top
    is_wait: int
    task_no: int
    counts: int  # entries, open ones included
    time_ns: int
    wait_ns: int
    min_ns: int  # over finished entries
    max_ns: int
    open_ns: int = -1  # how long its oldest open entry has lasted
    memory_counts: int = 0  # finished entries that measured memory
    memory_bytes: int = 0  # the sum of their changes
    memory_peak_bytes: int = -1  # the highest rise inside one entry


@table("region_bins", 4)
class RegionBin(NamedTuple):
    """A bin of a call path's durations. Resent as its counts grow by a quarter, and at the end."""

    region: int
    low_ns: int
    high_ns: int
    counts: int


@table("phases", 5)
class Phase(NamedTuple):
    """Totals over a phase's finished epochs."""

    name: str
    epochs: int
    time_sec: float
    samples: float
    rate_sum: float  # of the epochs' rates, for their mean
    is_inferred: int = -1  # 1: by the hooks in PyTorch. With 0 epochs, the row is withdrawn


@table("epochs", 6, series=True)
class Epoch(NamedTuple):
    """A series: a phase's finished entries. With epoch -1, the row is withdrawn."""

    phase: str
    epoch: int
    elapsed_sec: float  # at its end
    time_sec: float
    samples: float
    # Over the phase's epochs up to this one, also those that were thinned out.
    total_sec: float = NAN
    total_samples: float = NAN


@table("scalars", 7, series=True)
class Scalar(NamedTuple):
    """A series: logged values."""

    key: str
    position: int  # among the values of this key; `index` in a Run
    elapsed_sec: float
    value: float
    # Over the key's finite values up to this one, also those that were thinned out.
    total: float = NAN
    counts: int = -1


@table("scalar_totals", 8)
class ScalarTotal(NamedTuple):
    """Figures over all of a key's finite values, thinned out or not."""

    key: str
    counts: int
    total: float
    minimum: float
    maximum: float
    last: float


@table("tasks", 9, series=True)
class Task(NamedTuple):
    """A series: saved tasks."""

    taskname: str
    task_no: int
    weight: float
    duration: float
    received: int = -1
    mem_gb: float = NAN


@table("task_totals", 10)
class TaskTotal(NamedTuple):
    """Durations over all tasks of a name."""

    taskname: str
    counts: int
    time_sec: float
    squares: float  # the sum of squared deviations from the mean
    min_sec: float
    max_sec: float
    received: int = -1
    mem_gb: float = NAN  # the highest


@table("mpi_status", 11)
class MpiStatus(NamedTuple):
    """A rank's one row about MPI. It exists only where the probe saw MPI start."""

    world_rank: int
    world_size: int
    init_ns: int
    finalize_ns: int
    span_ns: int  # from the end of MPI_Init to the start of MPI_Finalize, or to now
    wait_ns: int  # inside MPI calls within that span, on the thread that has the most
    stage: int  # 0 in MPI_Init, 1 running, 2 in MPI_Finalize, 3 past it, 4 called MPI_Abort
    abort_code: int = 0
    abort_elapsed_sec: float = NAN
    quiet_sec: float = 0.0  # since a call other than a poll last returned


# How the names of the calls that only look, and never block, begin.
POLLS = ("MPI_Test", "MPI_Iprobe", "MPI_Improbe", "MPI_Request_get_status", "MPI_Win_test")


@table("mpi_calls", 12)
class MpiCall(NamedTuple):
    """An MPI call at one site. Large-count forms go by the plain name. No Init or Finalize."""

    call: str
    site: str  # "function (file:line)", or as much of it as is known
    counts: int
    time_ns: int  # a call in progress included
    bytes_sent: int


@table("mpi_sizes", 13)
class MpiSize(NamedTuple):
    """A bin of a call's message sizes: from `low_bytes` to just under twice that, or 0 alone."""

    call: str
    low_bytes: int
    counts: int


@table("mpi_peers", 14)
class MpiPeer(NamedTuple):
    """What a rank sent to one world rank, point-to-point or one-sided."""

    peer: int
    messages: int
    bytes_sent: int


@table("mpi_now", 15)
class MpiNow(NamedTuple):
    """The call that a thread is in, or keeps polling with. No call: the thread is outside MPI."""

    call: str
    site: str
    peer: int  # a world rank; -1 for none or unknown; -2 for any source
    open_sec: float


@table("stacks", 16)
class Stack(NamedTuple):
    """A node of the tree of sampled Python stacks. Times are its own, without its children's."""

    parent: int  # a row; -1 at the top
    function: str
    file: str
    line: int
    work_sec: float
    wait_sec: float


@table("line", 17)
class Line(NamedTuple):
    """Where the main Python thread was last seen, in the innermost of the user's own frames."""

    function: str
    file: str
    line: int
    since_elapsed_sec: float  # it has been seen nowhere else since
    seen_elapsed_sec: float


@table("functions", 18)
class Function(NamedTuple):
    """One of cProfile's top functions."""

    where: str
    counts: int
    self_sec: float
    time_sec: float


@table("gpus", 19)
class Gpu(NamedTuple):
    """A device that the rank uses."""

    uuid: str
    name: str
    observed_sec: float
    busy_sec: float
    memory_bytes: int = -1
    peak_bytes: int = -1
    total_bytes: int = -1
    energy_joules: float = NAN


@table("rank_memory", 23)
class RankMemory(NamedTuple):
    """A rank's one row about its memory, by kind. The parts of all ranks add up to a page once."""

    private_bytes: int = -1
    private_peak_bytes: int = -1
    private_seen_bytes: int = -1  # the most at any tick; the peak may lie between two
    shared_bytes: int = -1  # its part of the shared memory that it has mapped
    shared_peak_bytes: int = -1
    shared_largest_bytes: int = -1  # all that its largest process had touched at that peak
    named_bytes: int = -1  # what it had then mapped of files in /dev/shm and the like
    window_key: int = -1  # alike in ranks whose largest shared maps are the same
    window_bytes: int = -1  # the size of those maps
    file_peak_bytes: int = -1  # its part of the mapped files on disks
    file_largest_bytes: int = -1
    written_bytes: int = -1  # in files that it wrote to /dev/shm and the like
    written_peak_bytes: int = -1
    found_peak_bytes: int = -1  # in such files that it or another rank may have written
    summed_peak_bytes: int = -1  # its processes' RSS, simply added up
    own_bytes: int = -1  # the recorder's private memory
    other_maps_bytes: int = -1  # the size of its shared maps other than the largest
    file_window_key: int = -1  # as window_key and window_bytes, for the files on disks
    file_window_bytes: int = -1


@table("node_memory", 24)
class NodeMemory(NamedTuple):
    """From the first rank of a node: torchrun's memory, and that of the job's own cgroup."""

    launcher_bytes: int = -1  # private
    launcher_rss_bytes: int = -1
    elapsed_sec: float = NAN  # when the cgroup was last read
    held_bytes: int = -1  # what cannot be reclaimed
    peak_bytes: int = -1  # the most of that at any tick
    shared_bytes: int = -1  # likewise
    ceiling_bytes: int = -1  # the kernel's own peak, with cached files


@table("growing_processes", 77)
class GrowingProcess(NamedTuple):
    """A process whose private memory grew late in the run. With pid 0, the row is withdrawn."""

    pid: int
    name: str
    is_first: int  # the one that was launched
    n_processes: int  # of the rank
    high_bytes: int
    gained_bytes: int
    since_elapsed_sec: float
    rose_elapsed_sec: float  # when it last set a new high


@table("growth_places", 78)
class GrowthPlace(NamedTuple):
    """Where such a process first touched pages that it kept. With pid 0, the row is withdrawn."""

    pid: int
    memory: str  # "python", "native" or "mpi"
    owner: str  # the library, or the MPI call
    code: str  # a line of Python, or a native function "from" its callers
    region: str
    sampled_bytes: int  # a huge page counts as a small one


@table("threads", 25)
class Thread(NamedTuple):
    """A thread of any process of the rank, as of the last look at it. Pid 0: all past the limit."""

    pid: int
    tid: int
    name: str
    cpu_sec: float
    queued_sec: float  # ready to run, but with no core


@table("native_status", 26)
class NativeStatus(NamedTuple):
    """A rank's one row about its native samples. `now` is the stack that NativeNow holds."""

    main_pid: int
    main_tid: int  # the thread that drives the rank
    refused_threads: int  # that the kernel would not sample
    lost_us: int  # of samples that found no room
    now_pid: int = -1
    now_tid: int = -1
    now_depth: int = 0
    now_is_blocked: int = 0
    now_elapsed_sec: float = NAN


@table("native_libraries", 27)
class NativeLibrary(NamedTuple):
    """A file of code that the rank has loaded, with the CPU time of the samples that fell in it."""

    path: str
    work_us: int
    mpi_us: int  # below an MPI call
    idle_us: int  # spinning, in wait for other threads
    main_work_us: int  # the main thread's part of work_us


@table("native_frames", 28)
class NativeFrame(NamedTuple):
    """What a stack is made of. Only a native function has times."""

    function: str
    kind: str  # "native", "interpreter", "python", "mpi", "idle" or "note"
    library: int  # a row; -1 for none
    file: str
    line: int
    self_us: int  # work, without callees
    work_us: int  # with callees
    time_us: int  # and with the MPI calls and the spinning below it


# Whose samples a NativeStack holds. PYTHON_THREAD is a main thread that Stack's rows cover too.
OTHER_THREAD, MAIN_THREAD, PYTHON_THREAD = range(3)
# The notes that stand for Python frames which could not be read, or are all hpcprof's.
UNKNOWN_LINE, OWN_CODE = "(unknown line)", "(hpcprof)"


@table("native_stacks", 29)
class NativeStack(NamedTuple):
    """A node of the tree of native samples. Times are its own, without its children's."""

    parent: int  # a row; -1 at the top
    frame: int  # a row
    thread: int
    work_us: int
    mpi_us: int
    idle_us: int


@table("native_threads", 30)
class NativeThread(NamedTuple):
    """A thread's samples. The threads past a limit share one row, whose pid and tid are -1."""

    pid: int
    tid: int
    work_us: int
    mpi_us: int
    idle_us: int
    parallel_us: int  # the part of work_us inside a parallel region of OpenMP or OpenBLAS
    samples: int
    whole_samples: int  # whose stack reached the thread's start


@table("native_now", 31)
class NativeNow(NamedTuple):
    """The latest stack, from the outermost frame in. Rows from `now_depth` on are left over."""

    frame: int  # a row


IMPORT_FILES, LIBRARY_FILES = "(Python imports)", "(shared libraries)"
MPI_FILES, SYSTEM_FILES = "(MPI start and end)", "(system files)"


@table("files", 35)
class File(NamedTuple):
    """A file, a pattern of like files, or a group. Times are summed over threads and processes."""

    path: str
    form: int  # 0 a group; 1 a file; 2 to 7 ever wider patterns
    wider: int  # the row of a pattern that also matches it, or -1
    file_system: str
    mount: str
    size_bytes: int  # or -1
    files: int  # different ones that were opened
    opens: int
    failed_opens: int
    reads: int
    writes: int
    bytes_read: int
    bytes_written: int
    syncs: int
    seeks: int
    other_calls: int
    mapped_bytes: int
    read_ns: int
    write_ns: int
    sync_ns: int
    meta_ns: int
    mpi_own_ns: int  # in MPI-IO, but in none of the calls above
    main_ns: int  # the part of those five times that programs' main threads spent
    mpi_io_calls: int
    mpi_io_ns: int  # with the file calls inside them

    @property
    def time_ns(self) -> int:
        return self.read_ns + self.write_ns + self.sync_ns + self.meta_ns + self.mpi_own_ns


@table("file_sizes", 36)
class FileSize(NamedTuple):
    """A bin of the sizes of a file's calls, from `low_bytes` up to the next bin."""

    file: int  # a row
    low_bytes: int
    reads: int
    writes: int


@table("file_regions", 37)
class FileRegion(NamedTuple):
    """The time that a file took in one innermost region."""

    file: int
    region: str  # its call path
    time_ns: int


@table("file_status", 38)
class FileStatus(NamedTuple):
    """A rank's one row about its file probe, and its longest file call in progress."""

    programs: int  # in which the probe counts
    other_read_bytes: int  # through sockets, pipes and devices
    other_written_bytes: int
    main_ns: int  # in file calls, on the main thread that has the most
    call: str
    path: str
    open_sec: float


# What a Moment finds the rank in.
OUTSIDE, IN_MPI, IN_COLLECTIVE, IN_WAIT_REGION, IN_MPI_INIT, IN_MPI_FINALIZE = range(6)
NO_PEER, ANY_PEER, WHOLE_GROUP = -1, -2, -3


@table("moments", 45, series=True)
class Moment(NamedTuple):
    """A series: where the rank was at one of the instants that all ranks share (instants.py).

    It was in a call, or in the gap between two. That span began `before_ns` earlier and ended
    `after_ns` later. Both are -1 if they are not known.
    """

    instant: int
    kind: int
    before_ns: int
    after_ns: int
    is_open: int  # the span had not ended when it was last seen
    call: int  # a row of collective_calls if IN_COLLECTIVE; else of mpi_calls: in a gap, the next
    peer: int  # the world rank that the call needs, or one of the three values above
    posted: int  # bit (peer - own world rank) % 32 is set for each peer of a pending request
    group: int  # of the latest collective that the rank had entered; 0 for none
    number: int  # of that collective, among its group's
    region: str  # the innermost one's call path
    code: str  # a line of Python or a native function, "from" its callers
    doing: str  # outside a call: "off-cpu", "file", or one of the doings above Activity
    file: str
    # 32 bits for each of its two latest peers. From the top: 0, 1, 12 bits of the peer, and then
    # for receives and for sends: 4 bits of the latest tag (which each communicator shifts by its
    # own amount), and 5 of how many it had begun.
    messages: int = -1


@table("moment_status", 46)
class MomentStatus(NamedTuple):
    """A rank's one row about its moments. Rows that are not of this level are left over."""

    level: int
    to_wall_ns: int = -1  # its wall clock less CLOCK_MONOTONIC: alike where ranks share a clock


@table("meetings", 47)
class Meeting(NamedTuple):
    """A collective that no member left before all had entered. Times are on the wall clock."""

    group: int
    number: int
    entry_unix_ns: int
    time_ns: int


@table("groups", 48)
class Group(NamedTuple):
    """A group in whose collectives the rank has taken part."""

    group: int  # alike on all members: their number times 2**32, plus a hash


@table("collective_calls", 49)
class CollectiveCall(NamedTuple):
    """A collective outside MPI, at one site."""

    call: str
    site: str
    counts: int
    time_ns: int  # a call in progress included


@table("steps", 58)
class Steps(NamedTuple):
    """What the hooks in PyTorch counted for a phase. With no time, the row is withdrawn."""

    phase: str
    steps: int
    optimizer_steps: int
    batches: int
    samples: float  # NaN if none could be counted
    time_sec: float
    loader_sec: float  # this and the next three are parts of time_sec
    wait_sec: float
    optimizer_sec: float
    checkpoint_sec: float
    median_sec: float  # of a step, without the warm-up
    p95_sec: float
    warm_up_sec: float  # the first step, and then its parts
    warm_up_loader_sec: float
    warm_up_wait_sec: float
    warm_up_optimizer_sec: float


@table("slow_steps", 59)
class SlowStep(NamedTuple):
    """One of a phase's slowest steps, after the warm-up. With step 0, the row is withdrawn."""

    phase: str
    step: int  # from 1
    elapsed_sec: float  # at its end
    time_sec: float
    loader_sec: float
    wait_sec: float
    optimizer_sec: float


@table("loaders", 60)
class Loader(NamedTuple):
    """PyTorch DataLoaders with the same dataset class and settings, read at the same line."""

    dataset: str
    dataset_place: str  # of its __getitem__ or __iter__, as "file:line", if that is the user's
    place: str  # the user's line that reads it
    workers: int
    is_persistent: int
    batch_size: int  # or -1
    passes: int
    batches: int
    wait_sec: float  # the program's time in it. The next three are parts of that
    warm_up_sec: float  # the first pass, up to its first batch
    restart_sec: float  # starting later passes, and ending passes
    first_sec: float  # the first batches of later passes
    between_sec: float  # the program's own time from one batch to the next
    is_iterable: int = -1  # its dataset is an IterableDataset


@table("checkpoints", 61)
class Checkpoints(NamedTuple):
    """A rank's one row about its calls of torch.save and the like."""

    counts: int
    time_sec: float


@table("trace_status", 55)
class TraceStatus(NamedTuple):
    """A rank's one row about its trace, under `--trace`. The calls are in a file of their own."""

    from_sec: float
    to_sec: float  # infinite if the span has no end
    full_sec: float  # when it reached its cap; NaN if it has not
    pages: int  # of 4 KiB, in the file
    is_unmatchable: int  # its messages could not be numbered
    # Two instants, each in the trace's units and in nanoseconds since the rank's start.
    first_units: int
    first_ns: int
    last_units: int
    last_ns: int


@table("trace_files", 56)
class TraceFile(NamedTuple):
    """The file, pattern or group that a number in a rank's trace stands for."""

    number: int
    path: str


@table("torch_calls", 64)
class TorchCall(NamedTuple):
    """A call of torch.distributed's at one line of the user's."""

    call: str
    site: str  # "function (file:line)"
    counts: int
    bytes_sent: int
    time_ns: int = -1  # for which the main thread waited in it; -1 if it never did, as under NCCL


@table("torch_groups", 65)
class TorchGroup(NamedTuple):
    """How far the rank has come in a process group, or with the messages between two ranks."""

    group: str
    ranks: str  # its members, such as "0-3"
    entered: int  # the highest number of a collective that this rank has entered
    call: str  # the one that it waits in, or else the latest
    site: str
    number: int
    open_sec: float  # how long it has waited there; NaN if it does not


# What a sample finds the thread that drives the rank doing, outside calls.
COMPUTING, STARTING, LOADING, COLLECTING = "compute", "startup", "data-loading", "gc"
ASLEEP, BLOCKED = "idle", "io"


@table("activity", 71)
class Activity(NamedTuple):
    """A rank's one row about the thread that drives it."""

    seen_sec: float  # for which the kernel's times of that thread are known
    queued_sec: float
    asleep_sec: float  # anywhere, while no Python sampler told where
    sampled_sec: float  # that Python's samples stand for
    interpreter_sec: float  # before the first of them
    import_sec: float  # this and the next three are parts of sampled_sec
    call_sec: float  # in communication
    idle_sec: float  # asleep, in none of the others
    blocked_sec: float  # on a file
    other_sleep_sec: float  # the samples that were asleep, but for idle_sec
    gc_sec: float  # timed; less the part in imports, loaders and calls
    collections: int = -1
    longest_gc_sec: float = NAN


@table("activity_places", 72)
class ActivityPlace(NamedTuple):
    """A line or a function in which that thread has spent at least a 200th of its time."""

    doing: str
    code: str
    time_sec: float  # up to a sixteenth too low

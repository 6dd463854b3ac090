from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Self

class Timer:
    counts: int
    duration: float
    dt: float
    exc: BaseException | None
    peak_mem: int
    task_no: int
    _hooked: bool
    _last_start: int
    _measuremem: bool
    _memory_bytes: int
    _memory_counts: int
    _shared: bool
    _suspends_waits: bool  # inside it the thread works, whatever `wait=True` regions are around it
    _wait: bool
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        exc: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...
    def _age_sec(self) -> float: ...
    def _finish(self, exc: BaseException | None, earlier: int, /) -> None: ...
    def _pause(self) -> int: ...
    def _rename(self, name: bytes, /) -> None: ...

class StepTally:
    """regions/steps.c. Times are on time.monotonic()."""

    thread: int  # the ident of the one that a loader holds up
    waited: Callable[[], float]
    is_loading: bool
    is_in_backward: bool
    depth: int  # of optimizers that call others
    start: float  # of the latest call of a loader
    end: float
    step_start: float
    backward_start: float
    backward_end: float
    lent: int  # 0, or 1 for a training epoch, or 2 for inference
    open_at: int
    bins_at: int
    loader_at: int
    iterator: int  # its id
    optimizer: int  # its id
    ahead: int
    sizes: object
    size_of: object
    unused: object
    has_backward: bool
    has_stepped: bool
    mark: float
    wait_mark: float
    own_sec: float
    step_mark: float
    slow_sec: float
    at_step_loader: float
    at_step_wait: float
    at_step_optimizer: float
    n_fetched: int  # these three count from the loan
    n_samples: int
    n_steps: int
    def __new__(
        cls, values: memoryview[float], region: Timer, waited: Callable[[], float], /
    ) -> Self: ...
    def enter_loader(self) -> bool: ...
    def leave_loader(self, iterator: object = ..., batch: object = ..., /) -> bool: ...
    def enter_backward(self) -> bool: ...
    def leave_backward(self) -> bool: ...
    def enter_step(self) -> None: ...
    def leave_step(self, optimizer: object, /) -> bool: ...

def create_ledger(kind: int, size_bytes: int, /) -> int: ...
def die_with_parent() -> None:
    """Have the kernel kill this process when the thread that forked it ends."""

def instants_between(after_ns: int, last_ns: int, level: int, /) -> list[int]:
    """The ranks' common instants of that level, in nanoseconds since 1970."""

def clock_pair() -> tuple[int, int]:
    """The cycle counter and CLOCK_MONOTONIC, in nanoseconds, at one moment."""

def memory_barrier() -> None:
    """Other processes see this thread's earlier writes before its later ones. Likewise reads."""

def attach(address: str | None, /) -> bool:
    """Count from zero for the recorder at that address, or for none. Whether one got the ledger."""

def ring_write(ring: memoryview, line: bytes, reserve: int, /) -> int:
    """Append a line if `reserve` bytes stay free, or count it as dropped. The bytes in use."""

def find_probe() -> bool:
    """Look for the MPI probe again, after loading it. Whether it is there."""

def thread_wait_sec() -> float:
    """This thread's waiting so far: in finished MPI calls, and in `wait=True` regions."""

def thread_wait_flag() -> int:
    """The address of a uint32 that is not 0 while this thread is in a `wait=True` region."""

def rss_bytes() -> int: ...
def add_epoch(
    timer: Timer, time_sec: float, samples: float, /
) -> tuple[str, tuple[int, float, float, float, float]]:
    """Count an epoch of the phase named like `timer`. Gives the name it went under, and totals."""

def share_regions(known: Mapping[str, Timer], make: Callable[[str, bool], Timer], /) -> None:
    """Give `region` the dict to look in, and the function to call for all that is not there."""

def region(name: str, wait: bool = False) -> Timer: ...

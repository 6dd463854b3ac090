"""Adding sampled stacks up: by function, by library, by thread and by path."""

from hpcprof.record.collectors.native.frames import Frame, Frames, Library
from hpcprof.record.collectors.native.meaning import WORK, Meanings
from hpcprof.record.collectors.native.tree import Tree, is_due, least_ns
from hpcprof.store.schema import OTHER_THREAD, NativeThread
from hpcprof.store.sheet import Sheet
from hpcprof.wire.sampler import Stack

MAX_THREADS = 512  # the others share one row
_REST = -1, -1


class Totals:
    def __init__(self, sheet: Sheet, frames: Frames) -> None:
        self._sheet, self._frames = sheet, frames
        self._tree = Tree(sheet, frames.folded)
        self.meanings = Meanings(frames)
        self.all_ns = 0
        self.shown: set[Frame] = set()  # the functions that have earned a row
        # By pid and tid: work, MPI, spinning, work in a team, samples, whole samples.
        self.threads: dict[tuple[int, int], list[int]] = {}

    def add(self, stacks: list[Stack], main_tid: int, main_mark: int) -> None:
        functions: set[Frame] = set()
        libraries: set[Library] = set()
        threads: set[tuple[int, int]] = set()
        self.all_ns += sum(stack.cpu_ns for stack in stacks)
        for pid, tid, ns, _, samples, numbers in stacks:
            found = self.meanings.of(numbers)
            work_ns = ns if found.state == WORK else 0
            for frame in found.functions:
                frame.total_ns += ns
                frame.work_ns += work_ns
            found.innermost.self_ns += work_ns
            found.library.ns[found.state] += ns
            found.library.ns[3] += work_ns if tid == main_tid else 0
            key = pid, tid
            if key not in self.threads and len(self.threads) >= MAX_THREADS:
                key = _REST
            thread = self.threads.setdefault(key, [0] * 6)
            thread[found.state] += ns
            thread[3] += work_ns * found.is_in_team
            thread[4] += samples
            thread[5] += samples * found.is_whole
            mark = main_mark if tid == main_tid else OTHER_THREAD
            self._tree.add(mark, found.path, found.state, ns, self.all_ns)
            functions.update(found.functions)
            libraries.add(found.library)
            threads.add(key)
        for library in libraries:
            library.put(self._sheet)
        for key in threads:
            *times, samples, whole = self.threads[key]
            row = NativeThread._make((*key, *(ns // 1000 for ns in times), samples, whole))
            self._sheet.put(key, row)
        self._put_functions(functions)
        self._tree.put_changes(self.all_ns, everything=False)

    def put_everything(self) -> None:
        for frame in self._frames.numbered:
            if frame.row >= 0:
                frame.put(self._sheet)
        self._tree.put_changes(self.all_ns, everything=True)

    def _put_functions(self, touched: set[Frame]) -> None:
        least = least_ns(self.all_ns, len(self.shown))
        for frame in touched:
            if frame.total_ns >= least:
                self.shown.add(frame)
            if (frame.row >= 0 or frame in self.shown) and is_due(
                frame.total_ns, frame.sent_ns, self.all_ns
            ):
                frame.put(self._sheet)

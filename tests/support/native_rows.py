"""Native samples for a simulated rank, from its stacks as text.

    put_samples(sheet, {"main;step;solve": 30, "main;step;MPI_Allreduce": 70})

The figures are seconds. A frame is a function of the program, "function@library", an MPI call, or
"(spinning)". Work below a function with `_omp_fn` in its name is in a parallel region.
"""

from collections import defaultdict

from hpcprof.store import schema as s

PID = 100


def put_samples(sheet, main, *other_threads, latest=None, is_blocked=False, at_sec=0.0):
    """`latest` is a stack too, seen at `at_sec`."""
    library_us = defaultdict(lambda: [0, 0, 0, 0])
    frame_us = defaultdict(lambda: [0, 0, 0])
    nodes = {}
    for number, stacks in enumerate((main, *other_threads)):
        thread, mark = [0, 0, 0, 0], s.OTHER_THREAD if number else s.MAIN_THREAD
        for stack, seconds in stacks.items():
            path, us = tuple(stack.split(";")), round(seconds * 1e6)
            state = {"mpi": 1, "idle": 2}.get(_kind(path[-1]), 0)
            work_us = 0 if state else us
            thread[state] += us
            thread[3] += work_us * ("_omp_fn" in stack)
            library = (_library(path[-1]), "libmpi.so", "libgomp.so")[state]
            library_us[library][state] += us
            library_us[library][3] += 0 if number else work_us
            frame_us[path[-1]][0] += work_us
            for depth, name in enumerate(path, 1):
                frame_us[name][1] += work_us
                frame_us[name][2] += us
                nodes.setdefault((mark, path[:depth]), [0, 0, 0])
            nodes[mark, path][state] += us
        sheet.put(number, s.NativeThread(PID, PID + number, *thread, 1000, 1000))

    def library_row(name):
        return sheet.put(name, s.NativeLibrary(f"/opt/lib/{name}", *library_us[name]))

    def frame_row(name):
        is_code = _kind(name) in ("native", "interpreter")
        library = library_row(_library(name)) if is_code else -1
        times = frame_us[name] if is_code else (0, 0, 0)
        function = name.partition("@")[0]
        return sheet.put(name, s.NativeFrame(function, _kind(name), library, "", 0, *times))

    for name in list(library_us):
        library_row(name)
    rows = {}
    for (mark, path), times in nodes.items():
        node = s.NativeStack(rows.get((mark, path[:-1]), -1), frame_row(path[-1]), mark, *times)
        rows[mark, path] = sheet.put((mark, path), node)
    names = latest.split(";") if latest else []
    for depth, name in enumerate(names):
        sheet.put(depth, s.NativeNow(frame_row(name)))
    sheet.put(0, s.NativeStatus(PID, PID, 0, 0, PID, PID, len(names), is_blocked, at_sec))


def _kind(name):
    if name.startswith("MPI"):
        return "mpi"
    return "idle" if name == "(spinning)" else "interpreter" if "@libpython" in name else "native"


def _library(name):
    return name.partition("@")[2] or "app"

"""The latest stacks of the ranks that have not ended well, with equal ones as one."""

import pandas as pd

from hpcprof.analysis.records import Records, reader
from hpcprof.analysis.symbols import is_system, n_start_frames
from hpcprof.analysis.tables.native import latest_stacks
from hpcprof.analysis.tables.ranks import overview
from hpcprof.text import is_library_file

Stack = tuple[str, ...]


@reader
def stack_groups(records: Records) -> pd.DataFrame:
    """`latest_stacks` of the ranks that have not ended well, a row for each stack, the rarest
    first: ranks (a tuple), n_ranks, frames (a tuple, from the innermost out to `main`), is_blocked,
    age_sec: the most by which a stack is older than its rank's last tick or death, and own_frame:
    the innermost frame that is a line of the user's own Python, or ""."""
    ranks = overview(records)
    ends = ranks[ranks["exit_status"] != 0].set_index("rank")["elapsed_sec"]
    rows = latest_stacks(records)
    rows = rows[rows["rank"].isin(ends.index)]
    # A native function's line is where it starts, which would mislead in a stack.
    columns = (rows[name].tolist() for name in ("rank", "function", "kind", "file", "line"))
    names: dict[int, list[str]] = {}
    libraries: dict[int, list[str]] = {}
    own: dict[int, str] = {}
    for library, rank, function, kind, file, line in zip(rows["library"], *columns, strict=True):
        place = f" ({file.rpartition('/')[2]}:{line})" if kind == "python" and file else ""
        names.setdefault(rank, []).append(function + place)
        libraries.setdefault(rank, []).append(library)
        if place and not (file.startswith("<") or is_library_file(file)):
            own[rank] = function + place
    about = rows.drop_duplicates("rank").set_index("rank")
    age_sec = (ends - about["elapsed_sec"]).clip(lower=0).to_dict()
    by_signal = set(ranks["rank"][ranks["exit_signal"] > 0].tolist())
    groups: dict[tuple[Stack, bool], list[int]] = {}
    for rank, is_blocked in zip(about.index.tolist(), about["is_blocked"].tolist(), strict=True):
        # Open MPI catches a fault to print it. The kernel enters a handler through the C library.
        if rank in by_signal and names[rank][-1] == "MPI" and is_system(libraries[rank][-2:][0]):
            names[rank][-2:] = ["(MPI's signal handler)"]
        stack = tuple(names[rank][n_start_frames(libraries[rank]) :][::-1])
        groups.setdefault((stack, is_blocked), []).append(rank)
    found = [
        (tuple(who), len(who), *key, max(age_sec[rank] for rank in who), own.get(who[0], ""))
        for key, who in groups.items()
    ]
    titles = ["ranks", "n_ranks", "frames", "is_blocked", "age_sec", "own_frame"]
    frame = pd.DataFrame(found, columns=titles)
    return frame.sort_values("n_ranks", kind="stable", ignore_index=True)

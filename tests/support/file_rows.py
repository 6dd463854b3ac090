"""Rows about files for a simulated run (see shaped.py), as the collector would put them."""

from hpcprof.store import schema as s

_BLANK = s.File("", 1, -1, "lustre", "/scratch", -1, 1, 1, *[0] * 17)


def using(*by_rank, seconds=100, steadily=True):
    """A `more` for shaped_run. Each rank has a dict of paths, each with a dict of columns.

    A column that ends in _sec stands for the one that ends in _ns. main_sec is all of the time
    unless given. With `steadily` false, the time all falls in the first half of the run.
    """

    def more(sheet):
        files = [_row(path, columns) for path, columns in by_rank[sheet.rank].items()]
        for file in files:
            sheet.put(file.path, file)
        sheet.put(0, s.FileStatus(1, 0, 0, sum(file.main_ns for file in files), "", "", 0.0))
        total_sec = sum(file.time_ns for file in files) / 1e9
        for tick in range(51):
            done = tick / 50 if steadily else min(tick / 25, 1)
            point = (
                tick * seconds / 50,
                100.0,
                1 << 30,
                tick * seconds / 50,
                0.0,
                0,
                0,
                s.NAN,
                -1,
                0,
            )
            sheet.put(tick, s.Resource(*point, file_sec=done * total_sec))

    return more


def _row(path, columns):
    times = {k.replace("_sec", "_ns"): int(v * 1e9) for k, v in columns.items() if "_sec" in k}
    file = _BLANK._replace(
        path=path, **{k: v for k, v in columns.items() if "_sec" not in k}, **times
    )
    return file if "main_ns" in times else file._replace(main_ns=file.time_ns)

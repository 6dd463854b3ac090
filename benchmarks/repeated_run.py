"""The closed profile of a simulated job that is too large for a writer on this machine."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.big_run import N_DISTINCT, model_of, own_texts, stages
from hpcprof.store import framing, hdf5, outline, profile_writer
from hpcprof.store.merged import TEXT_CODES, Merged
from hpcprof.store.rundir import PROFILE
from hpcprof.store.table import Array


def make_repeated(directory: Path, n_ranks: int, hours: float) -> None:
    """Its tables for plain HDF5 tools, which hpcprof does not read, have only the first ranks."""
    models = Merged(directory)
    for frames in stages(n_ranks, hours, 1, only_distinct=True)[0].values():
        models.add(framing.split(bytes(frames))[0])
    models.settle()
    model = np.array([model_of(rank) for rank in range(n_ranks)])
    own = [list(map(models.code_of, own_texts(rank, n_ranks))) for rank in range(n_ranks)]
    codes = np.array(own)
    models.ranks["ended"] = 1
    models.ranks["sequence"] = 1

    def write(file: Any, name: str, rows: Array) -> None:
        starts = np.searchsorted(rows["rank"], np.arange(N_DISTINCT + 1))
        ends = np.cumsum(np.diff(starts)[model])

        def part(wanted: slice) -> Array:
            places = np.arange(*wanted.indices(ends[-1]))
            rank = np.searchsorted(ends, places, "right")
            found = rows.take(starts[model[rank] + 1] - (ends[rank] - places))
            found["rank"] = rank
            for i in range(2) if name == TEXT_CODES else ():
                is_own = found["code"] == codes[model[rank], i]
                found["code"][is_own] = codes[rank[is_own], i]
            return found

        del file[f"raw/{name}"]
        profile_writer.write_compact(file, f"raw/{name}", rows.dtype, int(ends[-1]), part)

    directory.mkdir()
    profile_writer.write_closed(models, directory, float)
    with hdf5.load_h5py().File(directory / PROFILE, "r+") as file:
        for name, table in models.tables.items():
            if len(table):
                write(file, name, table.rows[table.order()])
        points = outline.thinned(models.tables["resources"].rows)
        file[f"raw/{outline.NAME}"] = 0
        write(file, outline.NAME, points)

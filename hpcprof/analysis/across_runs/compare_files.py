"""How the use of each file changed from run A to run B."""

from typing import NamedTuple

from hpcprof.analysis.run import RunAnalysis


class FileUse(NamedTuple):
    time_sec: float = 0.0  # on the rank that spent the most
    calls: int = 0  # opens, reads, writes and syncs, over all ranks
    bytes_moved: int = 0


class FileChange(NamedTuple):
    path: str  # relative if it is below the working directory, so that copies of a job match
    a: FileUse
    b: FileUse

    @property
    def difference_sec(self) -> float:
        return self.b.time_sec - self.a.time_sec


def file_changes(a: RunAnalysis, b: RunAnalysis) -> list[FileChange] | None:
    """The largest change in time first; None unless both runs observed their files.

    This time is also in the parts of a comparison, so no check uses it.
    """
    if any(run.files["kind"].eq("not-observed").all() for run in (a, b)):
        return None
    before, after = _uses(a), _uses(b)
    changes = (
        FileChange(p, before.get(p, FileUse()), after.get(p, FileUse())) for p in before | after
    )
    return sorted(
        (c for c in changes if c.a != c.b), key=lambda c: (-abs(c.difference_sec), c.path)
    )


def _uses(run: RunAnalysis) -> dict[str, FileUse]:
    rows = run.file_summary[run.file_summary["kind"] != "not-observed"]
    calls = rows[["opens", "reads", "writes", "syncs"]].sum(axis=1)
    moved, home = rows["bytes_read"] + rows["bytes_written"], f"{run.info['directory']}/"
    return {
        path.removeprefix(home): FileUse(sec, int(n_calls), int(n_bytes))
        for path, sec, n_calls, n_bytes in zip(
            rows["path"], rows["max_sec"], calls, moved, strict=True
        )
    }

"""Running a program under the file probe, and under strace to check the probe against."""

import re
from collections import Counter, defaultdict

import hpcprof
from tests.support.jobs import run_job
from tests.support.requires import requires

COUNTED = ["opens", "reads", "writes", "bytes_read", "bytes_written"]
_READS, _WRITES = "read pread64 readv preadv preadv2", "write pwrite64 writev pwritev pwritev2"


def profiled(command, directory, *, status=0, **settings):
    """The job, its run, and the rows of the files in its working directory, by relative path."""
    directory.mkdir(exist_ok=True)
    out = directory.with_name(f"{directory.name}-run")
    job = run_job(["hpcprof", "run", "--quiet", "-o", out, *command], cwd=directory, **settings)
    assert job.returncode == status, job
    run = hpcprof.load(out)
    inside = run.files[run.files["path"].str.startswith(f"{directory}/")]
    return job, run, inside.set_index(inside["path"].str.removeprefix(f"{directory}/").rename(None))


def straced(command, directory):
    """By relative path, strace's figures for the columns of COUNTED."""
    requires("strace")
    directory.mkdir()
    calls = f"openat ?open ?creat sendfile copy_file_range {_READS} {_WRITES}".replace(" ", ",")
    tracing = ["strace", "-ff", "-y", "-s0", "-e", f"trace={calls}", "-o", f"{directory}-trace"]
    run_job([*tracing, *command], cwd=directory, check=True)
    found = defaultdict(Counter)
    for log in directory.parent.glob(f"{directory.name}-trace.*"):
        for call, arguments, result in re.findall(r"^(\w+)\((.*)\) += (.*)", log.read_text(), re.M):
            paths = re.findall(r"\d<([^>]*)>", result if result.endswith(">") else arguments)
            verbs = {"sendfile": ["write", "read"], "copy_file_range": ["read", "write"]}.get(
                call, ["read"] if call in _READS.split() else ["write"]
            )
            if result.endswith(">"):
                found[paths[0]]["opens"] += 1
            elif call not in ("open", "openat", "creat"):
                for verb, path in zip(verbs, paths, strict=False):
                    moved = max(int(result.split()[0]), 0) if result[0] != "?" else 0
                    column = "bytes_read" if verb == "read" else "bytes_written"
                    found[path].update({f"{verb}s": 1, column: moved})
    return {
        path.removeprefix(f"{directory}/"): [counts[name] for name in COUNTED]
        for path, counts in found.items()
        if path.startswith(f"{directory}/")
    }

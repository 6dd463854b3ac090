"""Running the programs of tests/programs/sampled/, and reading the one tree."""

import contextlib

import hpcprof
from tests.support.compilers import compile_program
from tests.support.jobs import start_job
from tests.support.victims import load_if_there


def build(name, directory, *flags, mpi=None):
    """Optimised, with no frame pointers and no debugging information unless the flags ask."""
    target = name.partition(".")[0] + (".so" if "-shared" in flags else "")
    flags = ["-O2", "-g0", "-fomit-frame-pointer", *flags]
    return compile_program(f"sampled/{name}", directory, mpi, flags=flags, name=target)


def sampler_of(job):
    return next((p for p in job.processes() if _name(p) == "hpcprof-sampler"), None)


def _name(process):
    with contextlib.suppress(Exception):  # it has just ended
        return process.name()


def latest(run, rank=0):
    stacks = run.latest_stacks
    return list(stacks["function"][stacks["rank"] == rank])


@contextlib.contextmanager
def sampled_job(directory, command, *, before=(), **settings):
    """A started job whose samplers are at work: each has seen its program's stack."""
    line = [*before, "hpcprof", "run", "--quiet", "-o", directory, "--interval", 0.2, *command]
    ranks = range(settings.get("ranks", 1))

    def all_are_seen():
        return (run := load_if_there(directory)) and all(latest(run, rank) for rank in ranks)

    with start_job(line, **settings) as job:
        job.wait_until(all_are_seen, poll_sec=0.2)
        yield job


def sampled_run(directory, command, *, env=None, fails=False, **settings):
    """The run of a program that waits for the file $GO, so that none of its work is missed."""
    gate = directory.with_name("go")
    with sampled_job(directory, command, env={"GO": gate, **(env or {})}, **settings) as job:
        gate.touch()
        assert bool(job.wait()) == fails, job
    return hpcprof.load(directory)


def paths(run):
    """By each path of the one tree, as "outer;inner", the time with its callees."""
    names, found = {-1: ""}, {}
    for node in run.sample_tree.itertuples():
        names[node.node] = f"{names[node.parent]};{node.function}"
        seconds = node.total_work_sec + node.total_wait_sec + node.total_idle_sec
        found[names[node.node]] = found.get(names[node.node], 0) + seconds
    return found


def time_at(run, ending):
    return sum(seconds for path, seconds in paths(run).items() if path.endswith(f";{ending}"))

"""Running the jobs of tests/programs/planted.py, and looking at a run's findings."""

import hpcprof
from tests.support.jobs import program, run_job


def planted(name, *arguments):
    return [program("planted.py"), name, *arguments]


def profile(directory, command, ranks=1, *, before=(), **settings):
    """Run `command` under hpcprof, by default with mpiexec, and load the run."""
    settings.setdefault("launcher", "mpiexec")
    line = [*before, "hpcprof", "run", "-o", directory, "--interval", "0.25", *command]
    run_job(line, ranks=ranks, check=True, **settings)
    return hpcprof.load(directory)


def faults(run):
    """The findings that name a fault of the job's. The other two come and go with the load."""
    return [found for found in run.findings if found.kind not in ("contended", "unexplained")]


def kinds(run):
    """By kind, the ranks of the run's `faults`."""
    return {finding.kind: finding.ranks for finding in faults(run)}


def finding(run, kind):
    found = [finding for finding in run.findings if finding.kind == kind]
    assert len(found) == 1, (run.findings, run.verdict, run.steady)
    return found[0]

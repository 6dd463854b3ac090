"""Test matrices of which `make test` runs a part, and CI the whole."""

import pytest

LAUNCHERS = ("mpiexec", "mpirun", "srun")


def slow(*values):
    """One case of a `parametrize` that only CI runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def each_launcher(quick=None):
    """Run a test under every launcher in CI, and in `make test` under `quick` alone."""
    cases = [name if name == quick else slow(name) for name in LAUNCHERS]
    return pytest.mark.parametrize("launcher", cases)

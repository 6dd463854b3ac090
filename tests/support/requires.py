"""Skipping a test whose tools are missing. With CI=true, conftest.py makes a skip a failure."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest

BIN = Path(sys.executable).parent
PATH = os.pathsep.join([str(BIN), os.environ.get("PATH", os.defpath), "/usr/sbin"])

# What a test may ask for by name: the programs that show it is there, and how to get them.
_PACKAGES = {
    "mpich": ([BIN / "mpiexec.hydra"], "pip install mpich"),
    "openmpi": (["mpirun.openmpi", "mpicc.openmpi"], "apt install openmpi-bin libopenmpi-dev"),
    "debian-mpich": (["mpifort.mpich"], "apt install mpich libmpich-dev"),
    "slurm": (
        ["slurmctld", "slurmd", "srun", "munged"],
        "apt install slurmctld slurmd slurm-client munge",
    ),
    "c++": (["c++"], "apt install g++"),
    "gfortran": (["gfortran"], "apt install gfortran"),
    "lmp": (["lmp"], "apt install lammps lammps-examples"),
    "pw.x": (["pw.x"], "apt install quantum-espresso quantum-espresso-data"),
    "hpcc": (["hpcc"], "apt install hpcc"),
    "h5dump": (["h5dump"], "apt install hdf5-tools"),
    "chromium": (["chromium", "chromedriver"], "apt install chromium chromium-driver"),
    "firefox": (["firefox-esr"], "apt install firefox-esr"),
    "pdftotext": (["pdftotext"], "apt install poppler-utils"),
    "tmux": (["tmux"], "apt install tmux"),
    "perf": (["perf"], "apt install linux-perf"),
}
_DISTRIBUTIONS = {"sklearn": "scikit-learn"}


def missing(name):
    """Why `name` cannot be used, or None. It is a key of _PACKAGES, a module or a program."""
    if name in _PACKAGES:
        programs, remedy = _PACKAGES[name]
        if all(shutil.which(program, path=PATH) for program in programs):
            return None
        return f"needs {name}: {remedy}"
    if shutil.which(name, path=PATH) or (name.isidentifier() and importlib.util.find_spec(name)):
        return None
    return f"needs {_DISTRIBUTIONS.get(name, name)}"


def requires(*names):
    """Skip the calling test, fixture or module unless all of these are installed."""
    for name in names:
        if reason := missing(name):
            pytest.skip(reason, allow_module_level=True)

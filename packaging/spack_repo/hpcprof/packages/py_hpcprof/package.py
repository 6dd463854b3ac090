# ruff: noqa: F403, F405
"""For Spack 1.0 and later. It builds the clone that it lies in: see docs/installing.md."""

from pathlib import Path

from spack.package import *
from spack_repo.builtin.build_systems.python import PythonPackage


class PyHpcprof(PythonPackage):
    """An MPI-aware profiler to leave on for every HPC job."""

    git = (Path(__file__).resolve().parent / "../../../../..").resolve().as_uri()

    license("MIT")

    version("main", branch="main")

    depends_on("c", type="build")
    depends_on("py-setuptools@77:", type="build")
    depends_on("python@3.11:3.14", type=("build", "link", "run"))

    with default_args(type=("build", "run")):
        depends_on("py-blosc@1.11:")
        depends_on("py-h5py@3.7:")
        depends_on("py-jinja2@3.1:")
        depends_on("py-mpi4py@3.1.4:")
        depends_on("py-numba@0.60:")
        depends_on("py-numpy@1.24:")
        depends_on("py-nvidia-ml-py@12.550:")
        depends_on("py-pandas@2.2:")
        depends_on("py-plotly@6.4:")
        depends_on("py-psutil@6:")
        depends_on("py-pyyaml@6:")
        depends_on("py-rich@13.7:")

    # Spack would import every module, and some of them are programs or start-up hooks.
    import_modules = ("hpcprof",)

"""Builds the C parts. All other settings are in pyproject.toml.

Each folder of hpcprof/native but core/ becomes one library, hpcprof.native._FOLDER, made of its
own C files and those of core/. A library need not have any Python in it: it is built as an
extension so that it installs like one.
"""

from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("hpcprof/native")
NAMES = {"mpi": "probe", "regions": "timer"}  # where a library is not named after its folder
FLAGS = ["-O2", "-g1", "-Wall", "-Wextra", "-fvisibility=hidden", "-fno-plt", "-ffunction-sections"]
# Wrappers keep their arguments in arrays, and would pay for a stack canary on every call.
MORE_FLAGS = {"mpi": ["-fno-stack-protector"]}


def library(folder: str) -> Extension:
    files = sorted(str(path) for part in (folder, "core") for path in (NATIVE / part).iterdir())
    return Extension(
        f"hpcprof.native._{NAMES.get(folder, folder)}",
        sources=[name for name in files if name.endswith(".c")],
        depends=files,
        libraries=["dl", "pthread"],
        extra_compile_args=FLAGS + MORE_FLAGS.get(folder, []),
        extra_link_args=["-Wl,--gc-sections"],  # drops what this library does not use of core/
    )


folders = {path.parent.name for path in NATIVE.glob("*/*.c")} - {"core"}
setup(ext_modules=[library(folder) for folder in sorted(folders)])

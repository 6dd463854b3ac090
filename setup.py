"""Builds the C parts. All other settings are in pyproject.toml.

Each folder of hpcprof/native but core/ becomes one library, hpcprof.native._FOLDER, made of its
own C files and those of core/. A library need not have any Python in it: it is built as an
extension so that it installs like one. A folder with a main.c becomes a program, which is named
and installed in the same way.
"""

from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NATIVE = Path("hpcprof/native")
NAMES = {"mpi": "probe", "regions": "timer"}  # where a library is not named after its folder
FLAGS = ["-O2", "-g1", "-Wall", "-Wextra", "-fvisibility=hidden", "-fno-plt", "-ffunction-sections"]
# Wrappers keep their arguments in arrays, and would pay for a stack canary on every call.
MORE_FLAGS = {"mpi": ["-fno-stack-protector"], "files": ["-fno-stack-protector"]}


def library(folder: str) -> Extension:
    files = sorted(str(path) for part in (folder, "core") for path in (NATIVE / part).iterdir())
    return Extension(
        f"hpcprof.native._{NAMES.get(folder, folder)}",
        sources=[name for name in files if name.endswith(".c")],
        depends=sorted({*files, *map(str, NATIVE.glob("*/*.h"))}),
        libraries=["dl", "pthread"],
        extra_compile_args=FLAGS + MORE_FLAGS.get(folder, []),
        extra_link_args=["-Wl,--gc-sections"],  # drops what this library does not use of core/
    )


class Build(build_ext):
    def build_extension(self, extension: Extension) -> None:
        if not any(name.endswith("/main.c") for name in extension.sources):
            super().build_extension(extension)
            return
        objects = self.compiler.compile(
            extension.sources, self.build_temp, extra_postargs=extension.extra_compile_args
        )
        self.compiler.link_executable(
            objects,
            self.get_ext_fullpath(extension.name),
            libraries=extension.libraries,
            extra_postargs=extension.extra_link_args,
        )


folders = {path.parent.name for path in NATIVE.glob("*/*.c")} - {"core"}
setup(ext_modules=[library(folder) for folder in sorted(folders)], cmdclass={"build_ext": Build})

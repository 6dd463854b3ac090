"""Builds the C parts and the `hpcprof` command. All other settings are in pyproject.toml.

Each folder of hpcprof/native but core/ becomes one library, hpcprof.native._FOLDER, made of its
own C files and those of core/. A library need not have any Python in it: it is built as an
extension so that it installs like one. A folder with a main.c becomes a program, which is named
and installed in the same way.
"""

import os
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.install_scripts import install_scripts

NATIVE = Path("hpcprof/native")
NAMES = {"mpi": "probe", "regions": "timer"}  # where a library is not named after its folder
FLAGS = ["-O2", "-g1", "-Wall", "-Wextra", "-fvisibility=hidden", "-fno-plt", "-ffunction-sections"]
# Wrappers keep their arguments in arrays, and would pay for a stack canary on every call.
MORE_FLAGS = {"mpi": ["-fno-stack-protector"], "files": ["-fno-stack-protector"]}
MORE_FLAGS["files"].append("-fno-sanitize=address")  # which calls these wrappers before it is ready
LDFLAGS = os.environ.get("LDFLAGS", "").split()  # setuptools gives them only to libraries
# The other parts, and the C files of core/, depend on how the processor passes and links calls.
PORTABLE = {"regions", "stacks", "symbols"}
IS_KNOWN_PROCESSOR = sysconfig.get_platform().endswith(("x86_64", "aarch64"))


def library(folder: str) -> Extension:
    own, core = (sorted(map(str, (NATIVE / part).iterdir())) for part in (folder, "core"))
    return Extension(
        f"hpcprof.native._{NAMES.get(folder, folder)}",
        sources=[f for f in (own if folder in PORTABLE else own + core) if f.endswith(".c")],
        depends=sorted({*own, *core, *map(str, NATIVE.glob("*/*.h"))}),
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
            extra_postargs=extension.extra_link_args + LDFLAGS,
        )


class InstallLauncher(install_scripts):
    """Adds the rest of launcher/. This step runs for plain and for editable installs alike."""

    def run(self) -> None:
        super().run()
        built = self.get_finalized_command("build_ext")
        objects = built.compiler.compile(["launcher/hpcprof.c"], output_dir=built.build_temp)
        built.compiler.link_executable(
            objects, "hpcprof", output_dir=self.install_dir, extra_postargs=LDFLAGS
        )
        self.copy_file("launcher/hpcprof.pth", self.get_finalized_command("install").install_lib)


folders = {path.parent.name for path in NATIVE.glob("*/*.c")} - {"core"}
setup(
    ext_modules=[library(folder) for folder in sorted(folders if IS_KNOWN_PROCESSOR else PORTABLE)],
    scripts=["launcher/_hpcprof"],
    cmdclass={"build_ext": Build, "install_scripts": InstallLauncher},
)

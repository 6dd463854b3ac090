"""Install hpcprof in each way that users do, and profile real jobs: `python -m tests.installs`.

Each way gets a new environment, with dependencies from the package index. `make wheels` comes
first. The git URL is that of this clone, so it installs the last commit.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import hpcprof
from tests.support.jobs import ROOT, run_job
from tests.support.requires import BIN

DIST, TOOLS = ROOT / "dist", ROOT / "build" / "wheels" / "tools"
OLD_LIBRARIES = TOOLS / f"{platform.machine()}-conda-linux-gnu" / "sysroot" / "lib64"
LMOD = "/usr/share/lmod/lmod/init/bash"
# All that the jobs find on their PATH. Open MPI wants an ssh even on one node.
COMMANDS = ("sh", "bash", "mpirun.openmpi", "orted", "ssh", "tar")
CONFIG = (ROOT / "configs" / "mlp.yaml").read_text().replace("epochs: 8", "epochs: 3")


def call(*words, **options):
    done = subprocess.run(list(map(str, words)), text=True, capture_output=True, **options)
    assert done.returncode == 0, f"{words}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
    return done.stdout


def path_without_compiler(home):
    folder = home / "commands"
    folder.mkdir(exist_ok=True)
    for name in COMMANDS:
        if found := shutil.which(name):
            (folder / name).symlink_to(found)
    return folder


def install(python, what, path):
    """pip is the caller's, so that the environment holds only what hpcprof needs."""
    pip = sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"
    call(*pip, what, "mpich", env=os.environ | {"PATH": str(path)})


def new_python(home, version):
    packages = f"python={version}", "libstdcxx"
    call("micromamba", "create", "-qy", "-p", home / "env", "-c", "conda-forge", *packages)
    return home / "env" / "bin" / f"python{version}"


def wheel_for(version):
    (wheel,) = DIST.glob(f"hpcprof-{hpcprof.__version__}-cp{version.replace('.', '')}-*.whl")
    return wheel.as_uri()


def report(command, directory):
    return json.loads(call(command, "report", "--json", directory))


def check_training(home, environment, path, launchers=("mpiexec", "mpirun")):
    """The example under each MPI, with every part that is written in C at work."""
    command = environment / "bin" / "hpcprof"
    (home / "small.yaml").write_text(CONFIG)
    for launcher in launchers:
        out = home / launcher
        words = [command, "run", "-o", out, ROOT / "examples" / "train.py", home / "small.yaml"]
        job = run_job(words, launcher=launcher, ranks=2, env={"PATH": path}, check=True)
        assert "warning" not in job.stderr, job
        assert report(command, out)["state"] == "complete"
        run = hpcprof.load(out)
        assert (run.n_ranks, run.gather, run.info["warnings"]) == (2, "mpi", [])
        assert ("Open MPI" if launcher == "mpirun" else "MPICH") in run.info["mpi_library"]
        assert "MPI_Allreduce" in set(run.mpi["call"])
        assert str(home / "small.yaml") in set(run.files["path"])
        assert run.rates["epochs"].tolist() == [3, 3]
        assert len(run.records.table("stacks"))
        assert len(run.native_functions), run.native_not_observed


def check_files_of_a_system_program(home, environment, path):
    """It calls `stat` and others that this machine's glibc has, and the build's had not."""
    (home / "tree").mkdir()
    (home / "tree" / "data").write_bytes(b"x" * 100_000)
    words = [environment / "bin" / "hpcprof", "run", "-o", "tar", "tar", "cf", "tree.tar", "tree"]
    run_job(words, cwd=home, env={"PATH": path}, check=True)
    files = hpcprof.load(home / "tar").files.set_index("path")
    assert files.loc[str(home / "tree" / "data"), "bytes_read"] == 100_000
    assert files.loc[str(home / "tree.tar"), "bytes_written"] == (home / "tree.tar").stat().st_size


def from_wheel(home, version):
    python, path = new_python(home, version), path_without_compiler(home)
    install(python, wheel_for(version), path)
    check_training(home, home / "env", path)
    check_files_of_a_system_program(home, home / "env", path)


def onto_old_glibc(program, environment):
    """Have a program load the C library that the wheels were built against."""
    copy = shutil.copy(program, f"{program}.old")  # micromamba's file is a link into its cache
    (loader,) = OLD_LIBRARIES.glob("ld-linux*")
    patchelf = TOOLS / "bin" / "patchelf"
    call(patchelf, "--set-interpreter", loader, copy)
    call(patchelf, "--force-rpath", "--set-rpath", f"{OLD_LIBRARIES}:{environment}/lib", copy)
    # Now, as a library with a search path of its own would find this machine's.
    for name in ("m.so.6", "dl.so.2", "pthread.so.0", "rt.so.1", "util.so.1"):
        call(patchelf, "--add-needed", f"lib{name}", copy)
    os.replace(copy, program)


def on_old_glibc(home, version):
    """Python, the launcher and the native sampler run on it. This machine's Open MPI cannot."""
    python, path, environment = new_python(home, version), path_without_compiler(home), home / "env"
    onto_old_glibc(python, environment)
    install(python, wheel_for(version), path)
    (sampler,) = environment.glob(f"lib/python{version}/site-packages/hpcprof/native/_sampler*")
    for program in (environment / "bin" / "hpcprof", sampler):
        onto_old_glibc(program, environment)
    check_training(home, environment, path, ["mpiexec"])
    (home / "glibc.py").write_text("import os; print(os.confstr('CS_GNU_LIBC_VERSION'))")
    words = [environment / "bin" / "hpcprof", "run", home / "glibc.py"]
    assert run_job(words, env={"PATH": path}, check=True).stdout == "glibc 2.28\n"


def from_source(home, what):
    """Only the installing has a compiler."""
    call(sys.executable, "-m", "venv", "--without-pip", home / "env")
    install(home / "env" / "bin" / "python", what, os.environ["PATH"].replace(f"{BIN}:", ""))
    check_training(home, home / "env", path_without_compiler(home))


def from_sdist(home, _):
    from_source(home, (DIST / f"hpcprof-{hpcprof.__version__}.tar.gz").as_uri())


def from_git(home, _):
    commit = call("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    from_source(home, f"git+{ROOT.as_uri()}@{commit}")


def as_module(home, version):
    """As docs/installing.md tells a site to."""
    root, modules = home / hpcprof.__version__, home / "modulefiles"
    call(new_python(home, version), "-m", "venv", "--without-pip", root)
    install(root / "bin" / "python", wheel_for(version), path_without_compiler(home))
    (root / "commands").mkdir()
    (root / "commands" / "hpcprof").symlink_to("../bin/hpcprof")
    (modules / "hpcprof").mkdir(parents=True)
    shutil.copy(ROOT / "packaging" / "hpcprof.lua", modules / "hpcprof" / f"{root.name}.lua")
    script = f""". {LMOD}; module use {modules}; module load hpcprof || exit
        command -v hpcprof; mpirun.openmpi -n 2 hpcprof run -o run sleep 0.1
        module unload hpcprof; hash -r; ! command -v hpcprof"""
    job = run_job(["bash", "-c", script], cwd=home, env={"PATH": os.defpath}, check=True)
    assert job.stdout == f"{root}/commands/hpcprof\n", job
    assert report(root / "bin" / "hpcprof", home / "run")["n_ranks"] == 2


WAYS = {
    "wheel": from_wheel,
    "old-glibc": on_old_glibc,
    "sdist": from_sdist,
    "git": from_git,
    "lmod": as_module,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.installs", description=__doc__)
    parser.add_argument("--way", choices=WAYS, action="append", help="default: all")
    parser.add_argument("--python", action="append", help="such as 3.12; default: every wheel's")
    args = parser.parse_args()
    built = sorted(f"3.{wheel.name.split('-')[2][3:]}" for wheel in DIST.glob("*.whl"))
    if not built:
        parser.error("dist/ has no wheels; run `make wheels`")
    versions = args.python or built
    for way in args.way or WAYS:
        for version in versions if way == "wheel" else versions[:1]:
            with tempfile.TemporaryDirectory(prefix="install-") as home:
                WAYS[way](Path(home), version)
            print(f"{way}{f', Python {version}' * (way == 'wheel')}: passed", flush=True)


if __name__ == "__main__":
    main()

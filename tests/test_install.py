"""What `pip install` makes, and what only some Pythons show."""

import re
import shutil
import sysconfig
import tomllib

import pytest

import hpcprof
from hpcprof.store import facts
from tests.support.jobs import PYTHON, ROOT, program, run_job


def test_threads_count_exactly_and_a_python_without_a_gil_keeps_it_off(tmp_path):
    words = [
        "hpcprof",
        "run",
        "--quiet",
        "-o",
        tmp_path,
        program("isolation/threads_without_gil.py"),
    ]
    job = run_job(words, check=True)
    has_gil = not sysconfig.get_config_var("Py_GIL_DISABLED")
    assert (job.stdout, job.stderr) == (f"{has_gil} 160000 160000\n", "")
    counts = hpcprof.load(tmp_path).operations.set_index("path")["counts"].to_dict()
    assert counts == {"outer": 160_000, "outer/inner": 160_000}


def test_the_spack_recipe_has_the_dependencies_of_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = project["project"]["dependencies"] + project["build-system"]["requires"]
    (recipe,) = (ROOT / "packaging").glob("spack_repo/*/packages/*/package.py")
    named = re.findall(r'depends_on\("py-([\w-]+)@([\d.]+):"', recipe.read_text())
    assert sorted(f"{name}>={least}" for name, least in named) == sorted(map(str.lower, needed))


@pytest.mark.slow
def test_a_plain_install_for_another_processor_in_a_long_path(tmp_path):
    """The build is told that this is ppc64le. The other packages are found through PYTHONPATH."""
    source, venv = tmp_path / "source", tmp_path / ("a folder with spaces " * 10) / ("x" * 100)
    for name in ("hpcprof", "launcher"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.so"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    wheel = [PYTHON, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "."]
    run_job(wheel, cwd=source, env={"_PYTHON_HOST_PLATFORM": "linux-ppc64le"}, check=True)
    (built,) = source.glob("*ppc64le.whl")
    built = built.rename(source / f"hpcprof-{hpcprof.__version__}-py3-none-any.whl")
    run_job([PYTHON, "-m", "venv", "--without-pip", venv], check=True)
    pip = [PYTHON, "-m", "pip", "--python", venv / "bin" / "python"]
    run_job([*pip, "install", "--no-deps", "--no-index", built], check=True)

    (tmp_path / "link").symlink_to(venv / "bin" / "hpcprof")
    script = program("isolation/own_modules.py")
    env = {"PYTHONPATH": sysconfig.get_path("platlib"), "SESSION": tmp_path / "session"}
    for words in ([tmp_path / "link", "run", "--quiet", "-o", "run"], [venv / "bin" / "python"]):
        assert run_job([*words, script], cwd=tmp_path, env=env, check=True).stderr == ""
    for run in map(hpcprof.load, (tmp_path / "run", tmp_path / "session")):
        assert (run.state, run.operations["counts"].tolist()) == ("complete", [1])
        assert "only on x86-64 and aarch64" in run.fact(facts.MPI_NOT_OBSERVED)

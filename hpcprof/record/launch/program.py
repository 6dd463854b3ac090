"""From the words after `hpcprof run` to what is executed, and with what environment."""

import json
import os
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

from hpcprof.errors import LaunchError
from hpcprof.system import elf, proc
from hpcprof.system.libraries import library_path, why_missing
from hpcprof.wire import protocol

CONTAINER_RUNTIMES = frozenset(
    "apptainer ch-run docker enroot podman podman-hpc sarus shifter singularity".split()  # noqa: SIM905
)
_TORCH_LAUNCHERS = ("torchrun", "accelerate", "deepspeed", "torch.distributed.run")
_ASAN_OPTION = "verify_asan_link_order=0"  # or AddressSanitizer refuses any library before its own
_PACKAGE = os.path.abspath(__file__).rsplit("/", 3)[0]


class Program(NamedTuple):
    path: str
    argv: list[str]
    name: str
    own_python: bool = False  # hpcprof's interpreter, which can be made to import it

    @property
    def is_container_runtime(self) -> bool:
        return os.path.basename(self.argv[0]) in CONTAINER_RUNTIMES


def resolve(words: Sequence[str]) -> Program:
    """Refuse now what `env` would refuse, with its statuses."""
    first = words[0]
    if first == "-m":
        if len(words) < 2:
            raise LaunchError("-m: name the module to run")
        _check_module(words[1])
        return Program(sys.executable, [sys.executable, *words], _python_name(words), True)
    if first.endswith(".py"):
        script = first if os.path.exists(first) else find_executable(first) or first
        _check(script, os.R_OK)
        argv = [sys.executable, script, *words[1:]]
        return Program(sys.executable, argv, _python_name(words), True)
    path = first if "/" in first else find_executable(first)
    if path is None:
        hint = f"to run the one here, write ./{first}" if os.path.exists(first) else "check PATH"
        raise LaunchError(f"{first}: command not found; {hint}", 127)
    _check(path, os.X_OK)
    if re.fullmatch(r"python[\d.]*t?", os.path.basename(path)):
        return Program(path, list(words), _python_name(words[1:]), _is_own_python(path, words))
    return Program(path, list(words), _launched_name(os.path.basename(first), words[1:]))


def _launched_name(name: str, arguments: Sequence[str]) -> str:
    """A run of one of PyTorch's launchers is named after the script that it starts."""
    if name in _TORCH_LAUNCHERS:
        scripts = (os.path.basename(word)[:-3] for word in arguments if word.endswith(".py"))
        return next(scripts, "") or name
    return name


def find_executable(name: str) -> str | None:
    paths = (os.path.join(folder or ".", name) for folder in os.get_exec_path())
    return next((p for p in paths if os.path.isfile(p) and os.access(p, os.X_OK)), None)


def why_no_probe(program: Program) -> str | None:
    if program.is_container_runtime:
        return "hpcprof ran outside the container"
    if library_path("probe") is None:
        return why_missing("probes")
    return elf.why_not_preloadable(program.path)


def takes_timer_signal(program: Program, settings: protocol.Settings) -> bool:
    return {"native", "timer_signal"} <= set(settings.collectors) and not why_no_probe(program)


def environment(
    given: dict[str, str],
    program: Program,
    address: str,
    settings: protocol.Settings,
    file_ledger: str = "",
) -> dict[str, str]:
    env = dict(given)
    env[protocol.ADDRESS_VARIABLE] = address
    parent = os.getpid() if program.own_python else None
    env[protocol.SETTINGS_VARIABLE] = json.dumps(
        settings._replace(parent_of_python=parent)._asdict()
    )
    for name in (protocol.PYTHON_PID_VARIABLE, protocol.TORCH_VARIABLE):
        env.pop(name, None)  # of a job that submitted this one
    if program.own_python:
        # Its sitecustomize takes this out again, before the script starts.
        env[protocol.BOOT_VARIABLE] = "1"
        _prepend(env, "PYTHONPATH", _without_separators(f"{_PACKAGE}/measure/boot"))
    elif {"stacks", "cprofile", "pytorch"} & set(settings.collectors):
        env[protocol.PYTHON_PID_VARIABLE] = "0"
    if file_ledger:
        env[protocol.FILES_VARIABLE] = file_ledger
        _preload(env, "files")
    if takes_timer_signal(program, settings):
        env[protocol.SAMPLER_VARIABLE] = protocol.sampler_address(os.getpid())
        _preload(env, "ticker")
    if "mpi" in settings.collectors and not why_no_probe(program):
        _preload(env, "probe")
    return env


def _preload(env: dict[str, str], library: str) -> None:
    """Put one of our libraries first, as a preloaded PMPI tool would not pass MPI_Init on."""
    if path := library_path(library):
        _prepend(env, "LD_PRELOAD", _without_separators(path))
        # Any program that a script starts may need this. The probe's C code says it too.
        if _ASAN_OPTION not in env.get("ASAN_OPTIONS", ""):
            _prepend(env, "ASAN_OPTIONS", _ASAN_OPTION)


def launch_environment() -> dict[str, str]:
    """As the launcher gave it: in the C locale, Python has added LC_CTYPE to its own."""
    env, given = dict(os.environ), proc.environment("self")
    env.pop("LC_CTYPE", None)
    if "LC_CTYPE" in given:
        env["LC_CTYPE"] = given["LC_CTYPE"]
    return env


def _prepend(env: dict[str, str], variable: str, value: str) -> None:
    env[variable] = f"{value}:{env[variable]}" if env.get(variable) else value


def _without_separators(path: str) -> str:
    """A search path has no way to quote a colon, nor LD_PRELOAD a space."""
    if not re.search("[ :]", path):
        return path
    return f"/proc/{os.getpid()}/fd/{os.open(path, os.O_RDONLY)}"


def _check(path: str, mode: int) -> None:
    if not os.path.exists(path):
        raise LaunchError(f"{path}: no such file; check the path and the working directory", 127)
    if os.path.isdir(path):
        raise LaunchError(f"{path}: is a directory; name the program to run", 126)
    if not os.access(path, mode):
        fix = f"run `chmod +{'x' if mode == os.X_OK else 'r'}` on it"
        raise LaunchError(f"{path}: permission denied; {fix}", 126)


def _check_module(module: str) -> None:
    # Only the top of the name: finding more would import it, and perhaps start MPI.
    top = module.partition(".")[0]
    sys.path.append("")
    try:
        finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
        found = top in sys.modules or any(finder.find_spec(top, None) for finder in finders)
    finally:
        sys.path.pop()
    if not found:
        raise LaunchError(f"{module}: no such module for {sys.executable}; install it there", 127)


def _is_own_python(path: str, words: Sequence[str]) -> bool:
    # Every virtual environment links to the same binary; its folder tells them apart.
    same = os.path.samefile(os.path.dirname(path), os.path.dirname(sys.executable))
    options = "".join(_python_options(words[1:])[0])
    return same and os.path.samefile(path, sys.executable) and not set(options) & set("IES")


def _python_options(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The interpreter's one-letter switches, and the words from the script, -m or -c on."""
    switches, rest = [], list(arguments)
    while rest and rest[0].startswith("-") and rest[0] not in ("-", "-m", "-c"):
        word = rest.pop(0)
        if word in ("-W", "-X"):
            del rest[:1]
        elif not word.startswith(("-W", "-X", "--")):
            switches.append(word)
    return switches, rest


def _python_name(arguments: Sequence[str]) -> str:
    rest = _python_options(arguments)[1]
    if rest[:1] == ["-m"] and rest[1:]:
        wraps_another = rest[1] in ("mpi4py", "mpi4py.futures", "mpi4py.run") and rest[2:]
        return _python_name(rest[2:]) if wraps_another else _launched_name(rest[1], rest[2:])
    if not rest or rest[0].startswith("-"):
        return "python"
    return os.path.basename(rest[0].rstrip("/")).removesuffix(".py") or "python"

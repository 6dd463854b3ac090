"""Mending a launch line on which `hpcprof run` stands before the launcher."""

import os
import shlex
from collections.abc import Sequence

from hpcprof.errors import LaunchError
from hpcprof.record.launch.program import find_executable

LAUNCHERS = ("aprun", "ibrun", "jsrun", "mpiexec", "mpirun", "orterun", "prterun", "srun")
# Options whose value may look like a program, as in `srun -p test`.
_WITH_A_VALUE = (
    "-A -C -J -e -f -o -p -q -w -x --account --constraint --job-name --output --partition --qos "
    "-host --host -hosts -hostfile --hostfile -bind-to --bind-to -map-by --map-by"
)


def refuse_inner_launcher(options: Sequence[str], words: Sequence[str]) -> None:
    """It would profile the launcher, as one rank, and none of the ranks that it starts.

    PyTorch's launchers are welcome: their ranks are their children, and join the run.
    """
    name = os.path.basename(words[0])
    if name.partition(".")[0] not in LAUNCHERS or name.endswith((".py", ".sh")):
        return
    at = _program_index(words)
    launcher, program = list(words[:at]), list(words[at:]) or ["PROGRAM"]
    line = shlex.join([*launcher, "hpcprof", "run", *options, *program])
    raise LaunchError(f"{launcher[0]} must come first, so that each rank is profiled; run: {line}")


def with_first_argument(words: Sequence[str], argument: str) -> list[str]:
    """Put an argument right after the script, module or program, as DeepSpeed would have."""
    at = 0
    if words[0] == "-m" or os.path.basename(words[0]).startswith("python"):
        named = (i for i in range(1, len(words)) if words[i - 1] == "-m" or words[i][-3:] == ".py")
        at = next(named, len(words))
    return [*words[: at + 1], argument, *words[at + 1 :]]


def _program_index(words: Sequence[str]) -> int:
    for i in range(1, len(words)):
        word = words[i]
        if word.startswith("-") or "=" in word or words[i - 1] in _WITH_A_VALUE.split():
            continue
        is_file = os.path.isfile(word) and os.access(word, os.X_OK)
        follows_no_option = not words[i - 1].startswith("-") and "mca" not in words[i - 2]
        is_named = word.endswith(".py") or word.startswith("./") or words[i - 1] == "-m"
        if (
            is_file
            or is_named
            or find_executable(word)
            or (follows_no_option and word[:1].isalpha())
        ):
            return i
    return len(words)

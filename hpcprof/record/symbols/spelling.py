"""From a symbol to the name that its source code has."""

from hpcprof.native._symbols import demangle

MAX_NAME = 200
OPENMP_REGION = "._omp_fn."  # gcc numbers a function's parallel regions so


def readable(symbol: str, is_intel_fortran: bool = False) -> str:
    """Without parameters, a version, or a suffix such as .constprop.0 and .cold."""
    name = symbol.partition("@")[0].partition(".")[0] or symbol
    if name.startswith("_Z"):
        name = _without_result(_without_parameters(demangle(name) or name))
    elif name.startswith("__") and "_MOD_" in name:  # gfortran
        name = name[2:].replace("_MOD_", "::", 1)
    elif name.startswith("_QM") and "P" in name:  # flang
        name = name[3:].replace("P", "::", 1)
    elif is_intel_fortran and "_mp_" in name and name.endswith("_"):
        name = name[:-1].replace("_mp_", "::", 1)
    if len(name) > MAX_NAME:
        name = name[: MAX_NAME - 3] + "..."
    region = symbol.partition(OPENMP_REGION)[2].partition(".")[0][:8]
    return name + OPENMP_REGION + region if region else name


def _without_parameters(name: str) -> str:
    depth = 0
    for i in range(name.rfind(")"), -1, -1):
        depth += {")": 1, "(": -1}.get(name[i], 0)
        if depth == 0:
            return name[:i]
    return name


def _without_result(name: str) -> str:
    """A template's symbol has the type that it returns."""
    depth = start = 0
    for i, letter in enumerate(name.partition("operator")[0] if name.endswith(">") else ""):
        depth += (letter in "<(") - (letter in ">)")
        if letter == " " and not depth:
            start = i + 1
    return name[start:]

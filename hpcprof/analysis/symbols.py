"""Native functions' names and stacks, without the parts that tell a user nothing."""

import re
from collections.abc import Sequence

_OPERATOR = re.compile(r"\boperator\b ?(?:<=>|<<=?|>>=?|->\*?|[<>]=?)? ?")
_INNERMOST_ARGUMENTS = re.compile(r"(?<=[\w\]\0])<[^<>]*>")
_RETURN_TYPE = re.compile(r"^(?:(?:\(anonymous namespace\)|[\w:*&])+ )+(?!\((?!anonymous ))")


def short_name(name: str) -> str:
    """`void ns::Grid<3, double>::halo<int> (grid.cpp:7)` reads `ns::Grid::halo (grid.cpp:7)`."""
    # The signs of an operator are no brackets, so they are set aside.
    operators = _OPERATOR.findall(name)
    text, n_dropped = _OPERATOR.sub("\0", name), 1
    is_template = False
    while n_dropped:
        text, n_dropped = _INNERMOST_ARGUMENTS.subn("", text)
        is_template |= bool(n_dropped)
    if text.endswith("...") and "<" in text[1:]:  # it was stored without its end
        text, is_template = text[: text.index("<", 1)], True
        operators = operators[: text.count("\0")]
    if is_template:  # only a template's name includes its return type
        text = _RETURN_TYPE.sub("", text)
    if text.count("\0") != len(operators):
        return name
    return re.sub("\0", lambda _: operators.pop(0), text)


def is_unnamed(function: str) -> bool:
    """Whether it goes by library+0xoffset, because its name was stripped."""
    return "+0x" in function


def is_system(library: str) -> bool:
    """The C library, the loader and the kernel's own page, which every program has."""
    return library.startswith(("libc.", "libc-", "libpthread", "ld-", "[vdso"))


def n_start_frames(libraries: Sequence[str]) -> int:
    """Of a stack, given by its frames' libraries: those above `main`, or above a thread's work."""
    n = int(len(libraries) > 1 and is_system(libraries[1]) and libraries[0] != "")  # _start
    while n < len(libraries) - 1 and is_system(libraries[n]):
        n += 1
    return n

"""C++ names, without the parts that make them long."""

import re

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
    if is_template:  # only a template's name includes its return type
        text = _RETURN_TYPE.sub("", text)
    if text.count("\0") != len(operators):
        return name
    return re.sub("\0", lambda _: operators.pop(0), text)

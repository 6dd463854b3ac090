"""Finding the line of the user's own code from which a framework was called."""

import os
import sys
from types import CodeType

from hpcprof.text import is_library_file

_MOST_SITES, _MOST_FRAMES = 4096, 128
_OWN = __file__.rsplit("/", 3)[0] + "/"

_is_users: dict[str, bool] = {}  # by file
# By the code's id, as its hash is slow: it goes through all functions within. Holding the code
# keeps that id from being used again.
_sites: dict[tuple[int, int], tuple[str, CodeType]] = {}


def is_users(file: str) -> bool:
    return not (file.startswith((_OWN, "<")) or is_library_file(file))


def site(depth: int) -> str:
    """The user's innermost frame, or else the outermost one. It skips `depth` of our frames."""
    try:
        frame = sys._getframe(depth + 1)
    except ValueError:  # a thread of C++ has called the hook
        return ""
    for _ in range(_MOST_FRAMES):
        file = frame.f_code.co_filename
        if (is_found := _is_users.get(file)) is None:
            is_found = _is_users[file] = is_users(file)
        if is_found or (outer := frame.f_back) is None:
            break
        frame = outer
    code = frame.f_code
    key = id(code), frame.f_lasti  # a line's number takes longer to find
    if (known := _sites.get(key)) is None:
        if len(_sites) >= _MOST_SITES:
            _sites.clear()
        file = os.path.basename(code.co_filename)
        known = _sites[key] = f"{code.co_qualname} ({file}:{frame.f_lineno})", code
    return known[0]

"""Importing the standard library inside a program that has a json.py or select.py of its own.

hpcprof must get the library's module, and the program must still get its own.
"""

import _imp
import os
import sys

TYPE_CHECKING = False  # typing.py may be one of them
if TYPE_CHECKING:
    from types import ModuleType

_LIBRARY = os.path.dirname(os.__file__)
_found: dict[str, set[str]] = {}  # by folder
_set_aside: dict[str, "ModuleType"] = {}  # the library's modules whose names the program has taken


class StandardLibraryFirst:
    """Imports in this block get the library's modules. With no clash of names it does nothing.

    Keep the block short: while it lasts, the program's other threads get the library's too.
    """

    def __enter__(self) -> None:
        self._names = _clashing_names()
        if self._names:
            self._path, self._theirs = sys.path, _unload(self._names)
            sys.path = [_LIBRARY, *filter(_is_library, sys.path), *sys.path]
            sys.modules.update(_set_aside)

    def __exit__(self, *_: object) -> None:
        if self._names:
            _set_aside.update(_unload(self._names))
            sys.modules.update(self._theirs)
            sys.path = self._path


def _clashing_names() -> set[str]:
    folders = [entry for entry in sys.path if isinstance(entry, str)]
    end = folders.index(_LIBRARY) if _LIBRARY in folders else 0
    if folders[:1] == [_LIBRARY] and folders.count(_LIBRARY) > 1:  # inside another such block
        return set()
    names = set().union(*map(_library_names_in, [*folders[:end], *_script_folder()]))
    return {name for name in names if not _is_library(_file_of(name))}


def _script_folder() -> list[str]:
    """Python puts it first on sys.path, but only after hpcprof has started."""
    script = sys.argv[0] if sys.argv else ""
    if sys.flags.safe_path or hasattr(sys.modules.get("__main__"), "__file__"):
        return []
    return ["" if script in ("", "-", "-c", "-m") else os.path.dirname(os.path.realpath(script))]


def _library_names_in(folder: str) -> set[str]:
    if folder not in _found:
        try:
            entries = os.listdir(folder or ".")
        except OSError:
            entries = []
        _found[folder] = {
            name
            for entry in entries
            if (name := entry.partition(".")[0]) in sys.stdlib_module_names
            and not (_imp.is_builtin(name) or _imp.is_frozen(name))  # these always win
            and (entry.endswith((".py", ".so")) or os.path.exists(_init_file(folder, entry)))
        }
    return _found[folder]


def _init_file(folder: str, package: str) -> str:
    return os.path.join(folder, package, "__init__.py")


def _file_of(name: str) -> str:
    return getattr(sys.modules.get(name), "__file__", None) or ""


def _is_library(path: str) -> bool:
    return f"{path}/".startswith(f"{_LIBRARY}/") and "-packages" not in path[len(_LIBRARY) :]


def _unload(names: set[str]) -> dict[str, "ModuleType"]:
    loaded = [name for name in list(sys.modules) if name.partition(".")[0] in names]
    return {name: sys.modules.pop(name) for name in loaded}

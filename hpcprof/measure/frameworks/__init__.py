"""Hooks in the frameworks that a program imports. hpcprof itself never imports one.

Every Python of a job loads this module, so it is small. The others load only with their framework.
"""

import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from hpcprof.isolation import StandardLibraryFirst
from hpcprof.measure.runtime import link

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

# Modules of this package. Each has an `install(torch)`, called once, when `import torch` is done.
# A hook outlives a Session and is inherited by forked workers, so it must check `link.joined()`.
# Later hooks go around earlier ones, so a rank joins before its first call is counted.
TORCH_HOOKS: tuple[str, ...] = ("torch_distributed", "torch_ranks", "torch_steps")

_waiting: dict[str, list[Callable[[Any], None]]] = {}
_is_watching = False


def when_imported(name: str, callback: Callable[[Any], None]) -> None:
    """Call back with that module once the program has imported it: now, if it already has."""
    if (module := sys.modules.get(name)) is not None:
        link.attempt(callback, module)
        return
    _waiting.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def watch(address: str | None) -> None:
    """For `link.on_join`: set the hooks when their framework comes, unless they are off."""
    if address is not None and "pytorch" in link.settings.collectors:
        set_hooks()


def set_hooks() -> None:
    global _is_watching
    if not _is_watching:
        _is_watching = True
        when_imported("torch", _hook_torch)


def _hook_torch(torch: Any) -> None:
    if hasattr(torch, "Tensor"):  # else it is a namesake
        for name in TORCH_HOOKS:
            link.attempt(_install, f"{__name__}.{name}", torch)


def _install(name: str, framework: Any) -> None:
    with StandardLibraryFirst():
        __import__(name)
    sys.modules[name].install(framework)


class _Finder:
    def __init__(self) -> None:
        self._asking: set[str] = set()  # another finder of this kind would ask us in turn

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> "ModuleSpec | None":
        if name not in _waiting or name in self._asking:
            return None
        self._asking.add(name)
        try:
            others = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        finally:
            self._asking.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            loader: Any = _Loader(spec)
            spec.loader = loader
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs, so that the module never sees it."""

    def __init__(self, spec: "ModuleSpec") -> None:
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._real
        self._real.exec_module(module)
        name = self._spec.name
        for callback in _waiting.pop(name, ()):
            link.attempt(callback, sys.modules.get(name, module))


_finder = _Finder()

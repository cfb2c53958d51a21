"""Calls a function on a module as soon as somebody else has imported it."""

from __future__ import annotations

import sys
import time
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False  # importing these would slow every interpreter's start
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Sequence
    from types import ModuleType


class _Finder:
    """Finds the watched modules as Python would, and has their loaders call the action when they are done."""

    def __init__(self, names: Container[str], action: Callable[[ModuleType, float], None]) -> None:
        self._names = names
        self._action = action
        self._depth = 0  # how many watched imports are under way

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        spec = PathFinder.find_spec(name, path)
        if not spec:
            return None
        loader = spec.loader
        if not isinstance(loader, (SourceFileLoader, ExtensionFileLoader)):
            return spec

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module  # which uncovers the method of its class
            began = time.monotonic()
            self._depth += 1
            try:
                loader.exec_module(module)
            finally:
                self._depth -= 1
            self._action(module, 0 if self._depth else time.monotonic() - began)

        loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def watch(names: Container[str], action: Callable[[ModuleType, float], None]) -> None:
    """Call `action(module, seconds)` after each of these modules is imported, from now on.

    `seconds` is the time that the import took, or 0 if it was part of another watched one.
    """
    if PathFinder in sys.meta_path:  # just before the ordinary finder, so that whoever replaces a module comes first
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(names, action))

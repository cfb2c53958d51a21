"""Acting on a module once somebody else has imported it."""

from __future__ import annotations

import sys
import time
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False  # importing these would slow every interpreter's start
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Sequence
    from types import ModuleType


class _Finder:
    def __init__(self, names: Container[str], action: Callable[[ModuleType, float], None]) -> None:
        self._names = names
        self._action = action
        self._depth = 0

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._names else None
        if spec and isinstance(loader := spec.loader, (SourceFileLoader, ExtensionFileLoader)):

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                began, self._depth = time.monotonic(), self._depth + 1
                try:
                    loader.exec_module(module)
                finally:
                    self._depth -= 1
                self._action(module, 0 if self._depth else time.monotonic() - began)

            loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def watch(names: Container[str], action: Callable[[ModuleType, float], None]) -> None:
    """`action` also gets the seconds that the import took, unless that was part of another watched one."""
    if PathFinder in sys.meta_path:  # just before the ordinary finder, so that whoever replaces a module comes first
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(names, action))

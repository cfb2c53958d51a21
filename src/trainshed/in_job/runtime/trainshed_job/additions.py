"""Lets a job import the packages that AWS's image holds and its environment lacks."""

from __future__ import annotations

import os
import site
import sys

TYPE_CHECKING = False  # importing it would slow every interpreter's start
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

FOLDERS = "TRAINSHED_ADDITIONS"  # the variable with the site folders that have been added so far


class _LastResort:
    """An import hook that comes after all others, and so is asked only for modules that are missing."""

    def __init__(self, modules: list[str]) -> None:
        self._untried = set(modules)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._untried:
            return None
        from trainshed_job import supply  # most jobs never get here

        if not supply.is_needed(name, sys._getframe(1)):
            return None
        spec = supply.add(name)
        self._untried.discard(name)
        return spec


def install(modules: str) -> None:
    """Add the folders that the job has been given, and supply any other of these modules when it is imported."""
    for folder in filter(None, os.environ.get(FOLDERS, "").split(os.pathsep)):
        site.addsitedir(folder)
    sys.meta_path.append(_LastResort(modules.split()))

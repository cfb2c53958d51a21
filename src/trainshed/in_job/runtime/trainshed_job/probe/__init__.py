"""Splits each training step into waiting for input, computing, communicating and saving.

It imports no framework: it waits until the script has, and then wraps a few functions. If it breaks, the job goes on.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_FACES = {
    "torch": "torch",
    "tensorflow": "tensorflow",
    "keras": "keras",
    "tf_keras": "keras",
    "trainshed_job.collectives.scheduler": "drop_ins",
    "trainshed_job.embeddings.table": "drop_ins",
    "horovod.common.elastic": "drop_ins",
}


class _AfterImport:
    def __init__(self) -> None:
        self._depth = 0

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _FACES else None
        if spec and isinstance(loader := spec.loader, SourceFileLoader):

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                began, self._depth = time.monotonic(), self._depth + 1
                try:
                    loader.exec_module(module)
                finally:
                    self._depth -= 1
                _attach(module, 0 if self._depth else time.monotonic() - began)

            loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _attach(module: ModuleType, import_s: float) -> None:
    from trainshed_job.probe.guard import guarded
    from trainshed_job.probe.ledger import ledger

    ledger.import_s += import_s
    guarded(lambda: import_module(f"{__name__}.{_FACES[module.__name__]}").attach(module))()


def install() -> None:
    """Just before the ordinary finder, so that whoever replaces a module still comes first."""
    if PathFinder in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _AfterImport())

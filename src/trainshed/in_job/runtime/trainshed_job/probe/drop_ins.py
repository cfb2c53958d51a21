"""The probe's wrappers on Trainshed's own collectives, tables and elastic commits."""

from __future__ import annotations

import threading
import time
from types import ModuleType
from typing import Any, Callable

from trainshed_job.probe.ledger import COMMUNICATE, SAVE, ledger
from trainshed_job.probe.wrapping import is_timing, timed, wrap


class _Waits:
    """Counts as communication the time in which any thread waits for a collective.

    TensorFlow waits on threads of its own, and on several at once.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting = 0
        self._since = 0.0

    def around(self, _original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            self._waiting += 1
            if self._waiting == 1:
                self._since = time.perf_counter()
        try:
            return _original(*args, **kwargs)
        finally:
            with self._lock:
                self._waiting -= 1
                if not (self._waiting or is_timing()):
                    ledger.add(COMMUNICATE, time.perf_counter() - self._since)


def attach(module: ModuleType) -> None:
    """Wrap whichever of these three functions the module has."""
    wrap(module.__name__, "Scheduler.wait", _Waits().around)
    wrap(module.__name__, "Table.save", timed(SAVE))
    wrap(module.__name__, "ObjectState.commit", timed(SAVE))

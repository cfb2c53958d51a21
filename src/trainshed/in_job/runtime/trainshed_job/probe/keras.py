"""Keras 2 and 3: `fit` tells its list of callbacks of every step, so that list is watched and none is added."""

from __future__ import annotations

import math
import sys
import time
from types import ModuleType
from typing import Any

from trainshed_job.probe.audit import audit
from trainshed_job.probe.guard import guarded
from trainshed_job.probe.ledger import INPUT, KERAS, SAVE, ledger
from trainshed_job.probe.wrapping import before, timed, wrap

_ROOTS = {"tensorflow": ["tensorflow.python.keras"], "keras": ["keras", "keras.src"], "tf_keras": ["tf_keras.src"]}


class Step:
    """The step of `fit` that is under way. Its batch is fetched inside the graph."""

    def __init__(self) -> None:
        self.is_under_way = False
        self._is_in_graph = False
        self._began: float | None = None
        self._cpu_before = 0.0
        self._quickest_s = math.inf

    def begin(self, _: object) -> None:
        ledger.use(KERAS)
        if self._is_in_graph:
            audit.before_fetch()
        self.is_under_way, self._cpu_before, self._began = True, time.process_time(), time.perf_counter()

    def end(self, _: object) -> None:
        self.is_under_way = False
        if ledger.marker == KERAS:
            ledger.step("tensorflow" if self._is_in_graph or "torch" not in sys.modules else "torch")

    def note_tracing(self) -> None:
        self._is_in_graph, self._began = True, None

    def note_arrival(self, shape: Any) -> None:
        self._arrived(shape)

    @guarded
    def _arrived(self, shape: Any) -> None:
        """What every step takes to get this far, up to a millisecond, is the cost of calling it and no wait."""
        began, self._began = self._began, None
        ledger.batch = max(ledger.batch, int(shape[0]) if len(shape) else 0)
        if began is not None:
            seconds = time.perf_counter() - began
            self._quickest_s = min(self._quickest_s, seconds, 0.001)
            waited = seconds - self._quickest_s
            ledger.add(INPUT, waited, (time.process_time() - self._cpu_before) * waited / seconds)
        audit.after_fetch()


step = Step()


def attach(module: ModuleType) -> None:
    hooks = {
        "on_train_begin": lambda _: ledger.turn(anew=True),
        "on_epoch_begin": lambda _: ledger.turn(),
        "on_test_begin": lambda _: ledger.turn(),
        "on_train_batch_begin": step.begin,
        "on_train_batch_end": step.end,
    }
    for root in _ROOTS[module.__name__]:
        for callbacks in (f"{root}.callbacks", f"{root}.callbacks.callback_list"):
            for name, action in hooks.items():
                wrap(callbacks, f"CallbackList.{name}", before(action))
        for models in (f"{root}.engine.training", f"{root}.models.model"):
            for name in ("save", "save_weights", "export"):
                wrap(models, f"Model.{name}", timed(SAVE))

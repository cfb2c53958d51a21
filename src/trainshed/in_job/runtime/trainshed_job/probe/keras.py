"""Keras 2 and 3: `fit` tells its list of callbacks of every step, so that list is watched and none is added."""

from __future__ import annotations

import ctypes
import sys
import threading
import time
from types import ModuleType
from typing import Any

from trainshed_job.probe.audit import audit
from trainshed_job.probe.guard import guarded
from trainshed_job.probe.ledger import INPUT, KERAS, SAVE, ledger
from trainshed_job.probe.wrapping import before, timed, wrap

_ROOTS = {"tensorflow": ["tensorflow.python.keras"], "keras": ["keras", "keras.src"], "tf_keras": ["tf_keras.src"]}


_thread = threading.local()


@guarded
def _keep_thread_state() -> None:
    """Python would make and destroy the state of TensorFlow's thread at each call, which costs more than the call."""
    if not vars(_thread):
        _thread.is_kept = True
        ctypes.pythonapi.PyGILState_Ensure()


class Step:
    """The step of `fit` that is under way. Most versions fetch its batch inside the graph, which calls back here."""

    def __init__(self) -> None:
        self.is_under_way = False
        self._asked: tuple[float, float] | None = None

    def begin(self, _: object) -> None:
        ledger.use(KERAS)
        self.is_under_way = True

    def end(self, _: object) -> None:
        self.is_under_way = False
        if ledger.marker == KERAS:
            backend = getattr(getattr(sys.modules.get("keras"), "backend", None), "backend", str)()
            ledger.step("torch" if backend == "torch" else "tensorflow")

    def note_asking(self) -> None:
        _keep_thread_state()
        audit.before_fetch()
        self._asked = time.perf_counter(), time.process_time()

    def note_arrival(self, shape: Any) -> None:
        _keep_thread_state()
        self._arrived(shape)

    @guarded
    def _arrived(self, shape: Any) -> None:
        asked, self._asked = self._asked, None
        if asked:
            ledger.add(INPUT, time.perf_counter() - asked[0], time.process_time() - asked[1])
            ledger.batch = max(ledger.batch, int(shape[0]) if len(shape) else 0)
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

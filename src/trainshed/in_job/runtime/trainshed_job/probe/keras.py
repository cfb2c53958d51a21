"""The probe's wrappers on Keras 2 and 3.

`fit` tells its list of callbacks of every step, so that list is watched and no callback is added.
"""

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

# For each module that a script may import, the packages in which its versions keep Keras's classes.
_ROOTS = {"tensorflow": ["tensorflow.python.keras"], "keras": ["keras", "keras.src"], "tf_keras": ["tf_keras.src"]}


_thread = threading.local()


@guarded
def _keep_thread_state() -> None:
    """Make Python keep its state for this thread, by taking a reference that is never given back.

    Python would make and destroy the state of TensorFlow's thread at each call, which costs more than the call.
    """
    if not vars(_thread):
        _thread.is_kept = True
        ctypes.pythonapi.PyGILState_Ensure()


class Step:
    """The step of `fit` that is under way. Most versions fetch its batch inside the graph, which calls back here."""

    def __init__(self) -> None:
        self.is_under_way = False
        self._asked: tuple[float, float] | None = None  # the time, and the CPU time, when the batch was asked for

    def begin(self, _: object) -> None:
        """Note that `fit` begins a step. From now on, only such steps count."""
        ledger.use(KERAS)
        self.is_under_way = True

    def end(self, _: object) -> None:
        """Note that `fit` has ended a step."""
        self.is_under_way = False
        if ledger.marker == KERAS:
            keras_backend: Any = getattr(sys.modules.get("keras"), "backend", None)
            backend = keras_backend.backend() if hasattr(keras_backend, "backend") else ""
            ledger.step("torch" if backend == "torch" else "tensorflow")

    def note_asking(self) -> None:
        """Note that the graph is about to fetch a batch. It is called on one of TensorFlow's threads."""
        _keep_thread_state()
        audit.before_fetch()
        self._asked = time.perf_counter(), time.process_time()

    def note_arrival(self, shape: Any) -> None:
        """Note that the batch has come, with the shape of its first tensor."""
        _keep_thread_state()
        self._arrived(shape)

    @guarded
    def _arrived(self, shape: Any) -> None:
        """Count the wait for the batch, and its rows."""
        asked = self._asked
        self._asked = None
        if asked:
            asked_at, cpu_before = asked
            ledger.add(INPUT, time.perf_counter() - asked_at, time.process_time() - cpu_before)
            ledger.batch = max(ledger.batch, int(shape[0]) if len(shape) else 0)
            audit.after_fetch()


step = Step()


def attach(module: ModuleType) -> None:
    """Wrap the callbacks' list and the model's ways to save, wherever this version of Keras has them."""
    hooks = {
        "on_train_begin": lambda _: ledger.note_other_work(anew=True),
        "on_epoch_begin": lambda _: ledger.note_other_work(),
        "on_test_begin": lambda _: ledger.note_other_work(),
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

"""Splits each training step into waiting for input, computing, communicating and saving.

It imports no framework: it waits until the script has, and then wraps a few functions. If it breaks, the job goes on.
"""

from __future__ import annotations

from importlib import import_module

from trainshed_job import after_import

TYPE_CHECKING = False  # importing it would slow every interpreter's start
if TYPE_CHECKING:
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


def _attach(module: ModuleType, import_s: float) -> None:
    from trainshed_job.probe.guard import guarded
    from trainshed_job.probe.ledger import ledger

    ledger.import_s += import_s
    guarded(lambda: import_module(f"{__name__}.{_FACES[module.__name__]}").attach(module))()


def install() -> None:
    after_import.watch(_FACES, _attach)

"""The profiler's probe: splits each training step into waiting for input, computing, communicating and saving.

It imports no framework: it waits until the script has, and then wraps a few functions. If it breaks, the job goes
on. `ledger` keeps the totals. `torch`, `tensorflow`, `keras` and `drop_ins` each put the wrappers on one library.
"""

from __future__ import annotations

from importlib import import_module

from trainshed_job import after_import

TYPE_CHECKING = False  # importing it would slow every interpreter's start
if TYPE_CHECKING:
    from types import ModuleType

# For each module that a script may import, the module of this package that wraps it.
_ADAPTERS = {
    "torch": "torch",
    "torch._dynamo": None,  # which the first optimizer imports. That is only timed
    "tensorflow": "tensorflow",
    "keras": "keras",
    "tf_keras": "keras",
    "trainshed_job.collectives.scheduler": "drop_ins",
    "trainshed_job.embeddings.table": "drop_ins",
    "horovod.common.elastic": "drop_ins",
}


def _attach(module: ModuleType, import_s: float) -> None:
    """Wrap the functions of a module that has just been imported."""
    # A script that imports no framework never loads these.
    from trainshed_job.probe.guard import guarded
    from trainshed_job.probe.ledger import ledger

    ledger.import_s += import_s
    adapter = _ADAPTERS[module.__name__]
    if adapter:
        guarded(lambda: import_module(f"{__name__}.{adapter}").attach(module))()


def install() -> None:
    """Have each framework wrapped as soon as the script has imported it."""
    after_import.watch(_ADAPTERS, _attach)

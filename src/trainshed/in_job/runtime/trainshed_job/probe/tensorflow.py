"""The probe's wrappers on TensorFlow: on `tf.data` iterators, in loops and in the graph of `fit`, and on saving."""

from __future__ import annotations

import sys
import time
from types import ModuleType
from typing import Any, Callable

from trainshed_job.probe import keras
from trainshed_job.probe.audit import audit
from trainshed_job.probe.guard import guarded
from trainshed_job.probe.ledger import SAVE, ledger
from trainshed_job.probe.wrapping import fetching, holds_up_steps, timed, wrap

_FETCHES = ("__next__", "get_next", "get_next_as_optional")
_SOURCES = {
    ("tensorflow.python.data.ops.iterator_ops", "OwnedIterator"): _FETCHES,
    ("tensorflow.python.distribute.input_lib", "DistributedIterator"): _FETCHES,
    ("tensorflow.python.data.ops.optional_ops", "_OptionalImpl"): ("get_value",),
}
_SAVERS = {
    "tensorflow.python.checkpoint.checkpoint": ("Checkpoint.save", "Checkpoint.write"),
    "tensorflow.python.checkpoint.checkpoint_management": ("CheckpointManager.save",),
    "tensorflow.python.training.tracking.util": ("Checkpoint.save", "Checkpoint.write"),  # up to 2.9
    "tensorflow.python.saved_model.save": ("save_and_return_nodes",),
}
# The strategies whose graphs run in this process, and so can call back into it.
_LOCAL_STRATEGIES = ("_DefaultDistributionStrategy", "OneDevice", "Mirrored", "CollectiveAllReduce")

_in_loop = fetching("tensorflow", time.process_time)
_is_marking = False  # one way to fetch calls another, and only the outermost is marked


def attach(tf: ModuleType) -> None:
    """Wrap the iterators and the ways to save, and the Keras that TensorFlow holds."""

    def fetch(_original: Callable[..., Any], _iterator: Any, *args: Any, **kwargs: Any) -> Any:
        """Time an eager fetch. In the graph of a step of `fit`, put a call into Python before and after it."""
        global _is_marking  # noqa: PLW0603
        if tf.executing_eagerly():
            is_plain = not (args or kwargs or _original.__name__ == "get_value")
            return _fetch_eagerly(_original, _iterator) if is_plain else _original(_iterator, *args, **kwargs)
        if _is_marking or not keras.step.is_under_way:
            return _original(_iterator, *args, **kwargs)
        _is_marking = True
        try:
            asking = None if _original.__name__ == "get_value" else _asking(tf)
            with tf.control_dependencies(asking or []):
                batch = _original(_iterator, *args, **kwargs)
        finally:
            _is_marking = False
        if _original.__name__ == "get_next_as_optional":  # its `get_value` will be marked
            return batch
        marked = _marked(tf, batch)
        return batch if marked is None else marked

    for (module, owner), names in _SOURCES.items():
        for name in names:
            wrap(module, f"{owner}.{name}", _unconverted(fetch))
            _unconverted(getattr(getattr(sys.modules.get(module), owner, None), name, None))
    for module, paths in _SAVERS.items():
        for path in paths:
            wrap(module, path, _unconverted(timed(SAVE)))
    keras.attach(tf)


def _unconverted(function: Any) -> Any:
    """Mark a function so that AutoGraph leaves it alone. It rewrites all else that a `tf.function` calls."""
    if function:
        function.autograph_info__ = None
    return function


def _fetch_eagerly(original: Callable[..., Any], iterator: Any) -> Any:
    """Fetch a batch in the script's own loop, with its time counted and perhaps audited."""
    if not holds_up_steps():
        return original(iterator)
    audit.before_fetch()
    batch = _in_loop(original, iterator)
    audit.after_fetch()
    return batch


def _can_call_back(tf: Any) -> bool:
    """Whether the graph that is being built can call Python: it runs in this process, and not under XLA."""
    is_local = any(kind in type(tf.distribute.get_strategy()).__name__ for kind in _LOCAL_STRATEGIES)
    if not is_local:
        return False
    control_flow = sys.modules["tensorflow.python.ops.control_flow_util"]
    return not control_flow.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())


@guarded
def _asking(tf: Any) -> list[Any]:
    """The operations for a fetch to wait for: a call into Python that notes the time, if the graph can make one."""
    ledger.note_other_work()  # this step is being traced
    return [tf.numpy_function(keras.step.note_asking, [], [])] if _can_call_back(tf) else []


@guarded
def _marked(tf: Any, batch: Any) -> Any:
    """The batch, behind a call into Python that tells when it has arrived. None if the graph cannot make one."""
    tensors = [leaf for leaf in tf.nest.flatten(batch, expand_composites=True) if isinstance(leaf, tf.Tensor)]
    if not (tensors and _can_call_back(tf)):
        return None
    with tf.control_dependencies(tensors):
        arrival = tf.numpy_function(keras.step.note_arrival, [tf.shape(tensors[0])], [])

    def held_back(leaf: Any) -> Any:
        if not isinstance(leaf, tf.Tensor):
            return leaf
        with tf.control_dependencies([arrival]), tf.device(leaf.device):
            return tf.identity(leaf)

    return tf.nest.map_structure(held_back, batch, expand_composites=True)

"""Broadcasts of variables and objects, by which all ranks start alike."""

from __future__ import annotations

from typing import Any, Callable, Iterable

import tensorflow as tf

from horovod.common import basics
from horovod.tensorflow.mpi_ops import broadcast_, no_autograph


@no_autograph
def broadcast_variables(
    variables: Iterable[Any], root_rank: int, process_set: Any = None, inplace: bool = False
) -> Any:
    """Give the variables the root's values. In a TensorFlow 1 graph, returns the operation that does."""
    numeric = [
        variable for variable in variables if tf.as_dtype(variable.dtype) not in (tf.string, tf.resource, tf.variant)
    ]
    assignments = broadcast_(numeric, root_rank, process_set=process_set)
    return None if tf.executing_eagerly() or tf.inside_function() else tf.group(assignments)


def broadcast_global_variables(root_rank: int) -> Any:
    """Give all global variables of a TensorFlow 1 graph the root's values."""
    if tf.executing_eagerly():
        raise RuntimeError("There are no global variables when running eagerly. Use hvd.broadcast_variables.")
    return broadcast_variables(tf.compat.v1.global_variables(), root_rank)


class BroadcastGlobalVariablesHook(tf.compat.v1.train.SessionRunHook):
    """Broadcasts the global variables when a `MonitoredSession` or an estimator creates its session."""

    def __init__(self, root_rank: int, device: str = "") -> None:
        self.root_rank = root_rank
        self.bcast_op: Any = None

    def begin(self) -> None:
        self.bcast_op = broadcast_global_variables(self.root_rank)

    def after_create_session(self, session: Any, coord: Any) -> None:
        session.run(self.bcast_op)


def broadcast_object(
    obj: Any, root_rank: int = 0, session: Any = None, name: str | None = None, process_set: Any = None
) -> Any:
    return basics.broadcast_object(obj, root_rank, name, process_set)


def broadcast_object_fn(
    root_rank: int = 0, session: Any = None, name: str | None = None, process_set: Any = None
) -> Callable[[Any], Any]:
    """A function that broadcasts the object that it is given."""
    return lambda obj: basics.broadcast_object(obj, root_rank, name, process_set)


def allgather_object(obj: Any, session: Any = None, name: str | None = None, process_set: Any = None) -> list[Any]:
    return basics.allgather_object(obj, name, process_set)

"""Gives the errors of collectives the types that Horovod's operations raise in TensorFlow."""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf

from trainshed_job.collectives.errors import MismatchError


class FailedPreconditionError(tf.errors.FailedPreconditionError, MismatchError):
    """The ranks' tensors do not fit together."""


class InvalidArgumentError(tf.errors.InvalidArgumentError, ValueError):
    """This rank's own arguments are wrong. In a graph, TensorFlow itself gives a `ValueError` this type."""


class GraphMismatchError(FailedPreconditionError, tf.errors.UnknownError):
    """A mismatch that comes out of a graph. It must stay an `UnknownError`, the type that TensorFlow raised."""

    def __init__(self, node_def: Any, op: Any, message: Any, *args: Any) -> None:
        tf.errors.OpError.__init__(self, node_def, op, message, tf.errors.FAILED_PRECONDITION, *args)


def retype_mismatches_from_graphs() -> None:
    """Have a mismatch come out of a graph or a `tf.function` as a `FailedPreconditionError`.

    TensorFlow reports it as an `UnknownError`, with the Python exception's name in the message. A Python operation
    cannot choose another type, and a further operation that raised it would slow every collective.
    """
    original = tf.errors.UnknownError.__init__

    @functools.wraps(original)
    def initialise(self: Any, node_def: Any, op: Any, message: Any, *args: Any) -> None:
        if f"{MismatchError.__name__}: " in str(message) and "trainshed_job" in str(message):
            self.__class__ = GraphMismatchError
            GraphMismatchError.__init__(self, node_def, op, message, *args)
        else:
            original(self, node_def, op, message, *args)

    tf.errors.UnknownError.__init__ = initialise

"""Keeps optimizers from changing a variable that no rank has used.

A graph is built before it is known what the other ranks use, so it gives zeros where this rank has no gradient. Weight
decay and momentum would act on those. Asking the ranks while tracing is no way out: each may trace again at any step,
alone. So such a variable gets a flag, which the exchange sets and the optimizers obey.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

import tensorflow as tf

from trainshed_job import tensorflow_updates
from trainshed_job.tensorflow_updates import unwrapped

_FLAG = "_horovod_is_unused"


def scratch_variable(value: Any) -> Any:
    """A variable that is neither trained, saved nor broadcast."""
    local = [tf.compat.v1.GraphKeys.LOCAL_VARIABLES]
    return tf.compat.v1.Variable(value, trainable=False, collections=local, use_resource=True)


def flagged(gradient: Any, variable: Any, is_unused: Any) -> Any:
    """Set the variable's flag to `is_unused`, and return the gradient as a tensor that waits for that."""
    variable = unwrapped(variable)
    if not isinstance(variable, tf.Variable):  # a watched tensor, which no optimizer updates
        return gradient
    if not hasattr(variable, _FLAG):
        with tf.init_scope():
            vars(variable)[_FLAG] = scratch_variable(tf.constant(False))
        tensorflow_updates.attach(variable, functools.partial(_SkipIfUnused, variable))
    with tf.control_dependencies([getattr(variable, _FLAG).assign(is_unused)]):
        return tf.identity(gradient)


def used(gradient: Any, variable: Any) -> Any:
    """The gradient of a variable that this rank has used, once any flag from another graph is cleared."""
    if isinstance(gradient, tf.IndexedSlices) or not hasattr(unwrapped(variable), _FLAG):
        return gradient
    return flagged(gradient, variable, is_unused=False)


class _SkipIfUnused(tensorflow_updates.Hook):
    """For one step: if the flag is set, leaves the variable and the optimizer's state for it as they are."""

    def __init__(self, variable: Any, optimizer: Any, gradient: Any) -> None:
        super().__init__(optimizer, gradient)
        self._variable = variable
        self._flag = getattr(variable, _FLAG)
        self._is_tensorflow_1 = not tf.compat.v1.executing_eagerly_outside_functions()
        is_zero = tf.reduce_all(tf.equal(gradient, 0))  # the script may have added another gradient to ours
        if self._is_tensorflow_1:
            with tf.control_dependencies([is_zero]):  # the flag is set on the gradient's way
                is_set = tf.cond(self._flag.is_initialized(), self._flag.read_value, lambda: tf.constant(False))
        else:
            is_set = self._flag.read_value()
            self._before = variable.read_value()
        self._skips = tf.logical_and(is_set, is_zero)

    def update(self, gradient: Any, original: Callable[[], Any]) -> Any:
        return tf.cond(self._skips, lambda: tf.constant(0), lambda: finished(original))

    def finish(self) -> None:
        """Undo Keras's weight decay and constraint, which come before and after the update."""
        if not self._is_tensorflow_1:
            restore = functools.partial(self._variable.assign, self._before)
            tf.cond(self._skips, lambda: finished(restore), lambda: tf.constant(0))
            self._flag.assign(False)


def finished(action: Callable[[], Any]) -> Any:
    """A constant that waits for the action, so that branches with unlike results can share a `tf.cond`."""
    result = action()
    is_in_graph = isinstance(result, tf.Operation) or tf.is_tensor(result)
    with tf.control_dependencies([result] if is_in_graph else []):
        return tf.constant(0)

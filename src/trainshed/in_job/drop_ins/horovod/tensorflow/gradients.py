"""Averaging gradients over the ranks, for the tape and for every kind of optimizer."""

from __future__ import annotations

from typing import Any, Callable, Iterable, NamedTuple, Sequence

import tensorflow as tf

from horovod.common import basics
from horovod.tensorflow.compression import Compression
from horovod.tensorflow.exchange import allreduce_all
from trainshed_job.collectives.reduction import Rule


class Settings(NamedTuple):
    rule: Rule = Rule()
    compression: Any = Compression.none
    sparse_as_dense: bool = False
    scale_local_gradients: bool = True
    passes: int = 1  # backward passes for each step
    average_passes: bool = False


def variables_of(layers: Any) -> list[Any]:
    """The trainable weights of one layer, of a list of layers, or of none."""
    layers = layers if isinstance(layers, (list, tuple)) else [] if layers is None else [layers]
    return [variable for layer in layers for variable in layer.trainable_weights]


def identity(variable: Any) -> int:
    """The same for a Keras 3 variable and for the TensorFlow variable inside it."""
    return id(getattr(variable, "_value", variable))


class Averager:
    """All of a step's gradients travel as one operation, which is why Horovod's `groups` are not needed."""

    def __init__(self, settings: Settings) -> None:
        if settings.passes < 1:
            raise ValueError(f"backward_passes_per_step must be 1 or more, not {settings.passes}.")
        self.settings = settings
        self.counter: Any = None  # backward passes since the last step
        self.done: set[int] = set()  # variables whose gradients are averaged, and not yet applied
        self._local: set[int] = set()
        self._sums: dict[int, Any] = {}

    def keep_local(self, variables: Iterable[Any]) -> None:
        self._local.update(map(identity, variables))

    def average(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        results = [_dense(gradient) if self.settings.sparse_as_dense else gradient for gradient in gradients]
        if basics.size() == 1:
            return results
        shared = []
        for index, (gradient, variable) in enumerate(zip(results, variables)):
            if identity(variable) in self._local:
                if gradient is not None and self.settings.scale_local_gradients:
                    results[index] = tf.math.scalar_mul(1 / basics.size(), gradient)
            elif gradient is not None or _can_have_gradient(variable):
                shared.append(index)
        if shared:
            sent, like = [results[index] for index in shared], [variables[index] for index in shared]
            for index, average in zip(
                shared, allreduce_all(sent, self.settings.rule, self.settings.compression, None, like)
            ):
                results[index] = average
        return results

    def accumulate_and_average(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        """With several passes for each step, gives zeros until the last, and then the average of their sums."""
        if self.settings.passes == 1:
            return self.average(gradients, variables)
        sums = self._sums_for(variables)
        added = [total.assign_add(_dense(g)) for total, g in zip(sums, gradients) if g is not None]

        def exchange() -> list[Any]:
            divisor = self.settings.passes if self.settings.average_passes else 1
            totals = [total / divisor for total in sums]
            with tf.control_dependencies(totals):
                cleared = [total.assign(tf.zeros_like(total)) for total in sums]
            with tf.control_dependencies(cleared):
                return [tf.identity(average) for average in self.average(totals, variables)]

        with tf.control_dependencies(added):
            count = self.counter.assign((self.counter + 1) % self.settings.passes)
            return tf.compat.v1.cond(
                tf.equal(count, 0), exchange, lambda: [tf.zeros_like(total) for total in sums], strict=True
            )

    def on_last_pass(self, after: Sequence[Any], apply: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Call `apply` only if the gradients in `after` ended a step. Returns an operation, in a graph."""

        def finished(action: Callable[[], Any]) -> Any:
            result = action()
            with tf.control_dependencies([result] if isinstance(result, tf.Operation) or tf.is_tensor(result) else []):
                return tf.constant(0)

        with tf.control_dependencies(after):
            return tf.cond(tf.equal(self.counter, 0), lambda: finished(apply), lambda: finished(otherwise))

    def _sums_for(self, variables: Sequence[Any]) -> list[Any]:
        with tf.init_scope():
            if self.counter is None:
                self.counter = _scratch_variable(tf.constant(0, tf.int64))
            for variable in variables:
                if identity(variable) not in self._sums:
                    self._sums[identity(variable)] = _scratch_variable(tf.zeros(variable.shape, variable.dtype))
        return [self._sums[identity(variable)] for variable in variables]


def _scratch_variable(value: Any) -> Any:
    local = [tf.compat.v1.GraphKeys.LOCAL_VARIABLES]  # neither saved nor broadcast
    return tf.compat.v1.Variable(value, trainable=False, collections=local, use_resource=True)


def _dense(gradient: Any) -> Any:
    return None if gradient is None else tf.convert_to_tensor(gradient)


def _can_have_gradient(source: Any) -> bool:
    return tf.as_dtype(source.dtype).is_floating and tf.TensorShape(source.shape).is_fully_defined()

"""A table's gradient and step in Keras.

The gradient itself stays with the ranks that hold its rows. TensorFlow is given its norm, as the gradient of the
layer's scalar weight. Unscaling, averaging, accumulating and clipping by norm all treat that number as they would
treat the whole gradient, so what reaches the optimizer's update says by how much to scale the rows' gradients.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Callable

import numpy as np
import tensorflow as tf
from tensorflow import keras

from trainshed_job import tensorflow_updates
from trainshed_job.embeddings.keras_clipping import Clips
from trainshed_job.embeddings.kernels import summed
from trainshed_job.embeddings.table import Table
from trainshed_job.tensorflow_updates import no_autograph, unwrapped

_GRADIENTS = "_table_gradients"  # the attribute of the variable that stands for a table
_NORM_ROUNDING = 2e-7  # the relative error of a norm that has been a float32


class _Sum:
    """A sum of gradients of this rank's rows, and its norm over all ranks."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.parts: list[tuple[Any, Any]] = []  # pairs of places and their gradients
        self.norm = 0.0

    def add(self, parts: list[tuple[Any, Any]], norm: float | None = None) -> Any:
        """Add gradients, and return by how much the norm has grown. These growths add up to the norm of the sum.

        A `norm` that is known already saves a collective, if nothing was added before.
        """
        before = self.norm
        if norm is None or self.parts:
            all_parts = self.parts + parts
            self.parts = [summed(all_parts)] if all_parts else []
            self.norm = self._table.norm(self.parts)
        else:
            self.parts = parts
            self.norm = norm
        return np.float32(self.norm - before)

    def scaled(self, factor: float) -> list[tuple[Any, Any]]:
        """The parts, multiplied by `factor`."""
        return self.parts if factor == 1 else [(places, rows * np.float32(factor)) for places, rows in self.parts]

    def factor_for(self, norm: float) -> float:
        """What the sum must be multiplied by to have this norm. A change within rounding is none."""
        if not self.norm or math.isclose(norm, self.norm, rel_tol=_NORM_ROUNDING):
            return 1
        return norm / self.norm


class Gradients:
    """A table's gradients on their way from the backward passes to its step. All ranks make the same calls."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._computed = _Sum(table)  # by backward passes, and not yet given to an optimizer
        self._lookups: list[tuple[Any, Any]] = []  # the terms of that sum, each with the number returned for it
        self._given = _Sum(table)  # to an optimizer, which may accumulate several
        self._clips = Clips(table.name)

    def add(self, keys: Any, rows: Any) -> Any:
        """Keep a lookup's gradient, and return the number that stands for it."""
        if not math.isfinite(self._computed.norm):  # no optimizer took it
            self.discard()
        part, norm = self._table.average_at_holders([(keys, rows)])
        growth = self._computed.add([part], norm)
        self._lookups.append((part, growth))
        self._clips.begin()
        return growth

    def discard(self) -> None:
        """Forget the gradients that no optimizer has been given."""
        self._computed = _Sum(self._table)
        self._lookups = []
        self._clips.end()

    def discard_if(self, condition: Any) -> Any:
        """`discard`, on a condition that a graph computes."""
        if condition:
            self.discard()
        return np.float32(0)

    def give(self, norm: Any) -> Any:
        """An optimizer has got `norm` for the gradients computed so far. Returns the number for it to go on with."""
        clip = self._clips.find(float(norm), self._computed.norm)
        unclipped = clip.value if clip else float(norm)
        computed = self._computed
        latest = self._latest_adding_up_to(unclipped)
        self.discard()
        factor = computed.factor_for(unclipped)
        if clip:
            places, rows = summed(latest or computed.scaled(factor))
            return self._given.add([(places, rows.clip(clip.low, clip.high))])
        if latest:
            return self._given.add(latest)
        return self._given.add(computed.scaled(factor), abs(computed.norm * factor))

    def step(self, norm: Any) -> Any:
        """Update the table with the given gradients, brought to this norm."""
        return self._update(self._given.scaled(self._given.factor_for(float(norm))))

    def step_clipped(self, divisor: float, limit: float) -> Any:
        """Update the table with the given gradients, divided and then clipped by value."""
        parts = self._given.scaled(1 / divisor)
        return self._update([(places, rows.clip(-limit, limit)) for places, rows in parts])

    def _latest_adding_up_to(self, norm: float) -> list[tuple[Any, Any]]:
        """The last gradients, if `norm` is just their numbers: the script computed the earlier ones and left them."""
        tolerance = 1e-6 * self._computed.norm
        if abs(norm - self._computed.norm) > tolerance:
            for first in range(1, len(self._lookups)):
                parts, growths = zip(*self._lookups[first:])
                if abs(norm - sum(map(float, growths))) <= tolerance:
                    return list(parts)
        return []

    def _update(self, parts: list[tuple[Any, Any]]) -> Any:
        """Take the table's step. Returns 0, the value that the weight which stands for the table keeps."""
        self._given = _Sum(self._table)
        self._table.update(parts)
        return np.float32(0)


class _StepHook(tensorflow_updates.Hook):
    """Updates the table where an optimizer would update the weight that stands for it."""

    def __init__(self, gradients: Gradients, handle: Any, optimizer: Any, gradient: Any) -> None:
        super().__init__(optimizer, scalar_from(gradients.give, gradient))
        self._gradients = gradients
        self._handle = handle

    def update(self, gradient: Any, original: Callable[[], Any]) -> Any:
        # Lookups read the weight, so writing it makes a graph run the later ones after this step.
        return self._handle.assign(self._step(gradient))

    def _step(self, gradient: Any) -> Any:
        """A scalar whose computing takes the table's step, with the optimizer's `clipvalue` if it has one."""
        limit = getattr(self.optimizer, "clipvalue", None)
        if not limit:
            return scalar_from(self._gradients.step, gradient)
        passes = getattr(self.optimizer, "gradient_accumulation_steps", None) or 1
        scale = getattr(self.optimizer, "loss_scale_factor", None) or 1
        # The gradient is an input only so that the graph runs this after the gradient has been given.
        return scalar_from(lambda _: self._gradients.step_clipped(passes * scale, limit), gradient)


def connect(handle: Any, table: Table) -> Gradients:
    """Make the table take its step whenever an optimizer updates this variable."""
    gradients = Gradients(table)
    vars(unwrapped(handle))[_GRADIENTS] = gradients
    tensorflow_updates.attach(handle, functools.partial(_StepHook, gradients, unwrapped(handle)))
    base = keras.mixed_precision.LossScaleOptimizer
    for scaler in (base, *base.__subclasses__()):
        _watch_skipped_steps(scaler)
    return gradients


@functools.lru_cache(maxsize=None)
def _watch_skipped_steps(scaler: Any) -> None:
    """Patch a class of loss-scaling optimizers, once, so that the tables drop the gradients of a step that it skips.

    That it has skipped one shows in its lowering the scale.
    """
    is_keras_3 = hasattr(scaler, "stateless_apply")
    name = "apply" if is_keras_3 else "apply_gradients"
    if name not in vars(scaler):
        return
    original = getattr(scaler, name)

    def watched(optimizer: Any, variables: Any, call: Callable[[], Any]) -> Any:
        tables = [getattr(v, _GRADIENTS) for v in map(unwrapped, variables) if hasattr(v, _GRADIENTS)]
        if not tables:
            return call()
        before = optimizer.scale_loss(1.0) if is_keras_3 else optimizer.loss_scale
        result = call()
        after = optimizer.scale_loss(1.0) if is_keras_3 else optimizer.loss_scale
        for gradients in tables:
            scalar_from(gradients.discard_if, tf.less(after, before))
        return result

    @no_autograph
    def apply(self: Any, grads: Any, trainable_variables: Any = None) -> Any:
        variables = self._trainable_variables if trainable_variables is None else trainable_variables
        return watched(self, variables, lambda: original(self, grads, trainable_variables))

    @no_autograph
    def apply_gradients(self: Any, grads_and_vars: Any, *args: Any, **kwargs: Any) -> Any:
        pairs = list(grads_and_vars)
        return watched(self, [variable for _, variable in pairs], lambda: original(self, pairs, *args, **kwargs))

    setattr(scaler, name, apply if is_keras_3 else apply_gradients)


def scalar_from(function: Callable[..., Any], *inputs: Any) -> Any:
    """Call a Python function that returns one float, eagerly or from a graph."""
    return tf.ensure_shape(tf.numpy_function(function, list(inputs), tf.float32), ())

"""Notices that a script has given a table's gradient to `tf.clip_by_value`.

TensorFlow holds only that gradient's norm, and a bound on the norm is not a bound on each value. So the scalars that
a script clips between a backward pass and the step are noted. If the optimizer is then given the result of one, the
rows' gradients are clipped in the same way.
"""

from __future__ import annotations

import functools
import math
import weakref
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from trainshed_job.tensorflow_updates import no_autograph


class Clip(NamedTuple):
    """One call of `tf.clip_by_value` on a scalar."""

    value: float
    low: float
    high: float

    @property
    def result(self) -> float:
        return min(max(self.value, self.low), self.high)


class Clips:
    """The scalars that have been clipped since a table's latest backward pass."""

    def __init__(self, table_name: str) -> None:
        self._table_name = table_name
        self._noted: set[Clip] = set()
        _wrap_clip_by_value()

    def begin(self) -> None:
        """Note the clips from now on."""
        self._noted = set()
        _listening.add(self)

    def end(self) -> None:
        """Forget the clips, and note no more."""
        self._noted = set()
        _listening.discard(self)

    def note(self, clip: Clip) -> None:
        self._noted.add(clip)

    def find(self, given: float, norm: float) -> Clip | None:
        """The clip that turned a gradient of this norm into the number given to an optimizer, if one did."""
        candidates = [clip for clip in self._noted if clip.result == given]
        unscaled = [clip for clip in candidates if math.isclose(clip.value, norm, rel_tol=1e-5)]
        if not unscaled and len(candidates) > 1:
            raise ValueError(
                f'The gradient of table "{self._table_name}" was scaled and then given to tf.clip_by_value, and cannot'
                " be told from another that was. Scale the loss instead, or use the optimizer's clipvalue."
            )
        return next(iter(unscaled or candidates), None)


_listening: weakref.WeakSet[Clips] = weakref.WeakSet()  # those between a backward pass and its step
_training_graphs: weakref.WeakSet[Any] = weakref.WeakSet()  # the graphs that hold a table's backward pass


def note_backward_pass() -> None:
    """Have the graph that is being traced report its clips. Other graphs, such as an exported one, stay pure."""
    if not tf.executing_eagerly():
        _training_graphs.add(_outermost_graph())


def _outermost_graph() -> Any:
    """The graph of the outermost `tf.function` that is being traced."""
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function and graph.outer_graph.building_function:
        graph = graph.outer_graph
    return graph


@functools.lru_cache(maxsize=None)
def _wrap_clip_by_value() -> None:
    """Replace `tf.clip_by_value`, once, by a version that reports the scalars that it clips in training."""
    original = tf.clip_by_value

    @no_autograph
    @functools.wraps(original)
    def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
        result = original(t, clip_value_min, clip_value_max, name)
        if tf.executing_eagerly():
            may_follow_backward_pass = bool(_listening)
        else:
            may_follow_backward_pass = _outermost_graph() in _training_graphs
        is_scalar = isinstance(result, tf.Tensor) and result.shape.rank == 0 and result.dtype == tf.float32
        if not (may_follow_backward_pass and is_scalar):
            return result
        numbers = [tf.stop_gradient(tf.cast(number, tf.float32)) for number in (t, clip_value_min, clip_value_max)]
        with tf.control_dependencies([tf.numpy_function(_report, numbers, tf.float32)]):
            return tf.identity(result)

    tf.clip_by_value = clip_by_value


def _report(value: Any, low: Any, high: Any) -> Any:
    """Tell the listening tables of one clip. The result is only something for the graph to wait for."""
    for clips in list(_listening):
        clips.note(Clip(float(value), float(low), float(high)))
    return np.float32(0)

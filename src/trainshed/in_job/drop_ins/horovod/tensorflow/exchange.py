"""One fused allreduce of tensors that may be dense, sparse or missing."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

import numpy as np
import tensorflow as tf

from horovod.tensorflow import bridge, nccl, unused
from trainshed_job.collectives.operations import Allreduce, Rows
from trainshed_job.collectives.reduction import Rule


def allreduce_all(
    tensors: Sequence[Any], rule: Rule, compression: Any, name: str | None, like: Sequence[Any] | None = None
) -> list[Any]:
    """Sparse tensors stay sparse. None counts as zeros of the variable that is `like` it.

    Run eagerly, what all ranks lack stays None. A graph gives zeros, and flags the variable as unused.
    """
    if not nccl.is_in_use(rule):
        return _through_host(tensors, rule, compression, name, like)
    chosen = nccl.suitable(tensors)
    others = [index for index in range(len(tensors)) if index not in chosen]

    def on_device() -> list[Any]:
        packed = [compression.compress(tensors[index]) for index in chosen]
        totals = nccl.allreduce([tensor for tensor, _ in packed], rule)
        results = {i: compression.decompress(total, context) for i, total, (_, context) in zip(chosen, totals, packed)}
        if others:
            rest = _through_host(
                [tensors[i] for i in others], rule, compression, name, like and [like[i] for i in others]
            )
            results.update(zip(others, rest))
        return [results[index] for index in range(len(tensors))]

    agreed = nccl.all_agree(tensors, chosen, rule)
    return tf.compat.v1.cond(
        agreed, on_device, lambda: _through_host(tensors, rule, compression, name, like), strict=True
    )


def _through_host(
    tensors: Sequence[Any], rule: Rule, compression: Any, name: str | None, like: Sequence[Any] | None
) -> list[Any]:
    sent = [_Sent(tensor, compression, like and like[index]) for index, tensor in enumerate(tensors)]
    labels = like and [f"the gradient of {label(variable)}" for variable in like]
    is_eager = tf.executing_eagerly()
    missing = [] if is_eager else [index for index, tensor in enumerate(tensors) if tensor is None]
    results: list[Any] = []

    def step(run: bridge.Run, *arrays: Any) -> list[Any]:
        remaining = iter(arrays)
        operation = Allreduce([item.value(remaining) for item in sent], rule)
        operation.labels = labels
        reduced = run(operation)
        if is_eager:
            results[:] = reduced
        received = [array for item, result in zip(sent, reduced) for array in item.arrays(result)]
        return received + [np.array(reduced[index] is None) for index in missing]

    inputs = [tensor for item in sent for tensor in item.inputs]
    forms = [output for item in sent for output in item.outputs] + [(tf.bool, [])] * len(missing)
    outputs = iter(bridge.call(step, inputs, forms, name))
    received = [item.received(outputs, compression) for item in sent]
    for index, all_lack_it in zip(missing, outputs):
        assert like
        received[index] = unused.flagged(received[index], like[index], all_lack_it)
    return [None if results and results[index] is None else tensor for index, tensor in enumerate(received)]


def label(variable: Any) -> str:
    return str(getattr(variable, "path", None) or getattr(variable, "_shared_name", None) or "a tensor")


class _Sent:
    """One tensor's way into the core and back. What returns has the form of what this rank sent."""

    def __init__(self, tensor: Any, compression: Any, like: Any) -> None:
        self.outputs: list[tuple[Any, Any]]
        self._is_missing = tensor is None
        self._is_sparse = isinstance(tensor, tf.IndexedSlices)
        if self._is_missing:
            probe, self._context = compression.compress(tf.zeros([0], like.dtype))
            self._shape = tuple(like.shape)
            self.inputs, self.outputs = [], [(probe.dtype, self._shape)]
        elif self._is_sparse:
            # A batch names the same rows again and again, so adding those up first shrinks the message.
            indices, places = tf.unique(tensor.indices)
            summed = tf.math.unsorted_segment_sum(tensor.values, places, tf.size(indices))
            values, self._context = compression.compress(summed)
            shape = tensor.dense_shape if tensor.dense_shape is not None else None if like is None else tf.shape(like)
            self._dense_shape = shape
            self.inputs = [indices, values, tf.concat([[0], tf.shape(values)[1:]], 0) if shape is None else shape]
            self.outputs = [
                (indices.dtype, [None]),
                (values.dtype, tf.TensorShape([None]).concatenate(values.shape[1:])),
            ]
        else:
            compressed, self._context = compression.compress(tf.convert_to_tensor(tensor))
            self.inputs, self.outputs = [compressed], [(compressed.dtype, compressed.shape)]

    def value(self, arrays: Iterator[Any]) -> Any:
        if self._is_sparse:
            return Rows(next(arrays), next(arrays), tuple(next(arrays).tolist()))
        return None if self._is_missing else next(arrays)

    def arrays(self, result: Any) -> list[Any]:
        first_type = self.outputs[0][0]
        if self._is_sparse:
            indices, values = result[:2] if type(result) is Rows else (np.arange(len(result)), result)
            return [indices.astype(first_type.as_numpy_dtype), values]
        if result is None:
            return [np.zeros(self._shape, first_type.as_numpy_dtype)]
        return [result.dense() if type(result) is Rows else result]

    def received(self, tensors: Iterator[Any], compression: Any) -> Any:
        if not self._is_sparse:
            return compression.decompress(next(tensors), self._context)
        indices, values = next(tensors), compression.decompress(next(tensors), self._context)
        return tf.IndexedSlices(values, indices, self._dense_shape)

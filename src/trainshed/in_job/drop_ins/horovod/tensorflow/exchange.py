"""One fused allreduce of tensors that may be dense, sparse or missing."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

import numpy as np
import tensorflow as tf

from horovod.tensorflow import bridge, kernel, nccl, unused
from trainshed_job.collectives.allreduce import Allreduce
from trainshed_job.collectives.group import Group
from trainshed_job.collectives.operations import Rows
from trainshed_job.collectives.reduction import Rule


def allreduce_all(
    group: Group,
    tensors: Sequence[Any],
    rule: Rule,
    compression: Any,
    name: str | None,
    like: Sequence[Any] | None = None,
) -> list[Any]:
    """Allreduce the tensors as one operation, through NCCL where that can be used and all ranks take part.

    Sparse tensors stay sparse. None counts as zeros of the variable that stands at its place in `like`. Run
    eagerly, what all ranks lack stays None. A graph gives zeros, and flags the variable as unused.
    """
    if not (group.is_world and nccl.is_in_use(rule)):
        return _through_host(group, tensors, rule, compression, name, like)
    chosen = nccl.suitable(tensors)
    others = [index for index in range(len(tensors)) if index not in chosen]

    def on_device() -> list[Any]:
        packed = [compression.compress(tensors[index]) for index in chosen]
        totals = nccl.allreduce([tensor for tensor, _ in packed], rule)
        results = {
            index: compression.decompress(total, context) for index, total, (_, context) in zip(chosen, totals, packed)
        }
        if others:
            other_tensors = [tensors[index] for index in others]
            other_variables = like and [like[index] for index in others]
            other_results = _through_host(group, other_tensors, rule, compression, name, other_variables)
            results.update(zip(others, other_results))
        return [results[index] for index in range(len(tensors))]

    agreed = nccl.all_agree(tensors, chosen, rule)
    return tf.compat.v1.cond(
        agreed, on_device, lambda: _through_host(group, tensors, rule, compression, name, like), strict=True
    )


def _through_host(
    group: Group, tensors: Sequence[Any], rule: Rule, compression: Any, name: str | None, like: Sequence[Any] | None
) -> list[Any]:
    """Allreduce the tensors as NumPy arrays, in the host's memory."""
    sent = [_Item(tensor, compression, like and like[index]) for index, tensor in enumerate(tensors)]
    labels = like and [f"the gradient of {_variable_name(variable)}" for variable in like]
    is_eager = tf.executing_eagerly()
    missing = [] if is_eager else [index for index, tensor in enumerate(tensors) if tensor is None]
    results: list[Any] = []  # only when eager: what the collective gave, with None for what no rank has

    def step(run: bridge.Run, *arrays: Any) -> list[Any]:
        remaining = iter(arrays)
        operation = Allreduce([item.to_operation(remaining) for item in sent], rule)
        operation.labels = labels
        reduced = run(operation)
        if is_eager:
            results[:] = reduced
        received = [array for item, result in zip(sent, reduced) for array in item.arrays(result)]
        # A graph cannot give None, so a flag follows for each missing tensor: whether all ranks lack it.
        return received + [np.array(reduced[index] is None) for index in missing]

    inputs = [tensor for item in sent for tensor in item.inputs]
    forms = [output for item in sent for output in item.outputs] + [(tf.bool, [])] * len(missing)
    computed = bridge.call(group, step, inputs, forms, name)
    if inputs and all(item.is_dense for item in sent) and kernel.can_take(inputs, rule):
        # The graph keeps its Python functions alive, and so this one keeps what the kernel needs.
        vars(step)["node"] = kernel.take_over(computed[0].op, group, rule, name, labels)
    outputs = iter(computed)
    received = [item.received(outputs, compression) for item in sent]
    for index, all_lack_it in zip(missing, outputs):
        assert like
        received[index] = unused.flagged(received[index], like[index], all_lack_it)
    return [None if results and results[index] is None else tensor for index, tensor in enumerate(received)]


def _variable_name(variable: Any) -> str:
    """A variable's name, for error messages."""
    return str(getattr(variable, "path", None) or getattr(variable, "_shared_name", None) or "a tensor")


class _Item:
    """One tensor's part in an allreduce. What comes back has the form, dense or sparse, of what this rank sent.

    `inputs` are the tensors that go into the collective, and `outputs` the type and shape of each that comes out.
    """

    def __init__(self, tensor: Any, compression: Any, like: Any) -> None:
        self.outputs: list[tuple[Any, Any]]
        self._is_missing = tensor is None
        self._is_sparse = isinstance(tensor, tf.IndexedSlices)
        self.is_dense = not (self._is_missing or self._is_sparse)
        if self._is_missing:
            probe, self._context = compression.compress(tf.zeros([0], like.dtype))
            self._shape = tuple(like.shape)
            self.inputs = []
            self.outputs = [(probe.dtype, self._shape)]
        elif self._is_sparse:
            # A batch names the same rows again and again, so adding those up first shrinks the message.
            indices, places = tf.unique(tensor.indices)
            summed = tf.math.unsorted_segment_sum(tensor.values, places, tf.size(indices))
            values, self._context = compression.compress(summed)
            shape = tensor.dense_shape
            if shape is None and like is not None:
                shape = tf.shape(like)
            self._dense_shape = shape
            if shape is None:  # the number of rows is unknown
                shape = tf.concat([[0], tf.shape(values)[1:]], 0)
            self.inputs = [indices, values, shape]
            self.outputs = [
                (indices.dtype, [None]),
                (values.dtype, tf.TensorShape([None]).concatenate(values.shape[1:])),
            ]
        else:
            compressed, self._context = compression.compress(tf.convert_to_tensor(tensor))
            self.inputs = [compressed]
            self.outputs = [(compressed.dtype, compressed.shape)]

    def to_operation(self, arrays: Iterator[Any]) -> Any:
        """The item for `Allreduce`, made of the next arrays, which are the values of `inputs`."""
        if self._is_sparse:
            return Rows(next(arrays), next(arrays), tuple(next(arrays).tolist()))
        return None if self._is_missing else next(arrays)

    def arrays(self, result: Any) -> list[Any]:
        """The values of `outputs`, from this item's result of `Allreduce`."""
        first_type = self.outputs[0][0]
        if self._is_sparse:
            if type(result) is Rows:
                indices, values = result.indices, result.values
            else:  # another rank's tensor was dense
                indices, values = np.arange(len(result)), result
            return [indices.astype(first_type.as_numpy_dtype), values]
        if result is None:
            return [np.zeros(self._shape, first_type.as_numpy_dtype)]
        return [result.dense() if type(result) is Rows else result]

    def received(self, tensors: Iterator[Any], compression: Any) -> Any:
        """The tensor to give the script, made of the next tensors, which are this item's `outputs`."""
        if not self._is_sparse:
            return compression.decompress(next(tensors), self._context)
        indices = next(tensors)
        values = compression.decompress(next(tensors), self._context)
        return tf.IndexedSlices(values, indices, self._dense_shape)

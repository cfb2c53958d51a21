"""Calls the NumPy collectives from TensorFlow: eagerly, inside `tf.function`, and in TensorFlow 1 graphs."""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

import numpy as np
import tensorflow as tf

from horovod.tensorflow import errors, xla
from trainshed_job.collectives.errors import MismatchError
from trainshed_job.collectives.group import Group

Run = Callable[[Any], Any]  # carries out an `Operation`, and returns its result
Step = Callable[..., Sequence[Any]]  # (run, *arrays) -> arrays

_SHARED_FROM_BYTES = 64 << 10  # smaller results are copied into their tensors
_ALIGNMENT = 64  # TensorFlow shares an array's memory only if it is aligned so


def call(
    group: Group, step: Step, inputs: Sequence[Any], outputs: Sequence[tuple[Any, Any]], name: str | None
) -> list[Any]:
    """Run `step` on the inputs' values, and return its results as tensors.

    `step` is given a `Run` for the group, and the inputs as NumPy arrays. `outputs` has the type and the static
    shape of each result.
    """
    inputs = [tf.convert_to_tensor(tensor) for tensor in inputs]
    run = functools.partial(group.run, name=name)
    if tf.executing_eagerly():
        try:
            return [_to_tensor(array) for array in step(run, *map(_to_array, inputs))]
        except MismatchError as error:
            raise errors.FailedPreconditionError(None, None, str(error)) from None
        except ValueError as error:
            raise errors.InvalidArgumentError(None, None, str(error)) from error
    dtypes = [dtype for dtype, _ in outputs]
    with tf.device("CPU:0"):
        if tf.inside_function():
            # A function's stateful operations run in program order, so they need no names to be matched.
            xla.leave_out_enclosing_functions()
            results = _in_graph(functools.partial(step, run), inputs, dtypes)
        else:
            # Each group counts its own operations, since a rank builds none for the groups that it is not in.
            stem = "Horovod" if group.is_world else f"HorovodSet{group.number}"
            name = name or tf.compat.v1.get_default_graph().unique_name(stem)
            run = functools.partial(run, name=name, blocks_rank=False)
            results = _in_graph_on_own_thread(functools.partial(step, run), inputs, dtypes)
    for result, (_, shape) in zip(results, outputs):
        result.set_shape(shape)
    return list(results)


def _to_array(tensor: Any) -> Any:
    """An eager tensor as a NumPy array, with no copy if the tensor is on the CPU."""
    return np.asarray(tensor._numpy())


def _to_tensor(array: Any) -> Any:
    """A NumPy array as an eager tensor, which shares the memory of a large array if it can."""
    if (
        array.nbytes >= _SHARED_FROM_BYTES
        and array.dtype.kind in "iuf"
        and array.ctypes.data % _ALIGNMENT == 0
        and hasattr(array, "__dlpack__")
    ):
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.convert_to_tensor(array)


def _in_graph(function: Callable[..., Any], inputs: Sequence[Any], dtypes: Sequence[Any]) -> Sequence[Any]:
    """Add a call of `function` to the graph that is being built.

    The arrays are the tensors' own memory, and aligned results become tensors with no copy either.
    """
    return tf.numpy_function(lambda *arrays: function(*map(np.asarray, arrays)), inputs, dtypes)


def _in_graph_on_own_thread(
    function: Callable[..., Any], inputs: Sequence[Any], dtypes: Sequence[Any]
) -> Sequence[Any]:
    """Add a call of `function` to a TensorFlow 1 graph, so that it runs on a thread of its own.

    Such a graph runs its operations in any order, on a few threads. If collectives waited on those, two ranks could
    each fill theirs with different ones. Taking the only element of a dataset is the one stock operation that runs a
    function on a thread apart.
    """

    @tf.function(autograph=False)
    def mapped(filler: Any, *tensors: Any) -> Any:
        return _in_graph(function, tensors, dtypes)

    inputs = [tf.constant(0), *inputs]  # a dataset's element cannot be empty
    concrete = mapped.get_concrete_function(*(tf.TensorSpec(None, tensor.dtype) for tensor in inputs))
    concrete.add_to_graph()
    # TensorFlow holds the callback only weakly. A collection whose key is no string is never exported.
    tf.compat.v1.add_to_collection(("horovod",), concrete)
    structure = {"output_types": dtypes, "output_shapes": [tf.TensorShape(None)] * len(dtypes)}
    source = tf.raw_ops.TensorDataset(components=inputs, output_shapes=[tensor.shape for tensor in inputs])
    dataset = tf.raw_ops.MapDataset(
        input_dataset=source, other_arguments=[], f=concrete, use_inter_op_parallelism=False, **structure
    )
    return tf.raw_ops.DatasetToSingleElement(dataset=dataset, **structure)

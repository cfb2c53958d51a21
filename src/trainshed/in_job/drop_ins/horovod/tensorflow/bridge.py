"""Calling the NumPy core from TensorFlow, in each of the ways that TensorFlow runs."""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

import numpy as np
import tensorflow as tf

from horovod.common import basics
from horovod.tensorflow import xla

Run = Callable[[Any], Any]
Step = Callable[..., Sequence[Any]]  # (run, *arrays) -> arrays


def call(step: Step, inputs: Sequence[Any], outputs: Sequence[tuple[Any, Any]], name: str | None) -> list[Any]:
    """Run `step` on the inputs' values. `outputs` has the type and the static shape of each result.

    `step` is given a function that carries out an operation of the core.
    """
    inputs = [tf.convert_to_tensor(tensor) for tensor in inputs]
    run = functools.partial(basics.current().run, name=name)
    if tf.executing_eagerly():
        return [_tensor(array) for array in step(run, *map(_array, inputs))]
    dtypes = [dtype for dtype, _ in outputs]
    with tf.device("CPU:0"):
        if tf.inside_function():
            # A function's stateful operations run in program order, so they need no names to be matched.
            xla.leave_out_enclosing_functions()
            results = _in_graph(functools.partial(step, run), inputs, dtypes)
        else:
            name = name or tf.compat.v1.get_default_graph().unique_name("Horovod")
            run = functools.partial(run, name=name, blocks_rank=False)
            results = _on_a_thread_of_its_own(functools.partial(step, run), inputs, dtypes)
    for result, (_, shape) in zip(results, outputs):
        result.set_shape(shape)
    return list(results)


def _array(tensor: Any) -> Any:
    """With no copy, if the tensor is on the CPU."""
    return np.asarray(tensor._numpy())


def _tensor(array: Any) -> Any:
    if (
        array.nbytes >= 1 << 16
        and array.dtype.kind in "iuf"
        and not array.ctypes.data % 64
        and hasattr(array, "__dlpack__")
    ):
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.convert_to_tensor(array)


def _in_graph(function: Callable[..., Any], inputs: Sequence[Any], dtypes: Sequence[Any]) -> Sequence[Any]:
    """The arrays are the tensors' own memory, and aligned results become tensors with no copy either."""
    return tf.numpy_function(lambda *arrays: function(*map(np.asarray, arrays)), inputs, dtypes)


def _on_a_thread_of_its_own(
    function: Callable[..., Any], inputs: Sequence[Any], dtypes: Sequence[Any]
) -> Sequence[Any]:
    """A TensorFlow 1 graph runs its operations in any order, on a few threads.

    If collectives waited on those, two ranks could each fill theirs with different ones. Taking the only element of a
    dataset is the one stock operation that runs a function on a thread apart.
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

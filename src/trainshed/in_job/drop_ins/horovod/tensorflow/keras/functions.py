"""Collectives on plain values, and loading a model so that it goes on averaging."""

from __future__ import annotations

from typing import Any, Iterable, Mapping

import tensorflow as tf

from horovod.tensorflow import functions, mpi_ops
from horovod.tensorflow.compression import Compression
from horovod.tensorflow.gradients import Settings
from horovod.tensorflow.keras import loading
from horovod.tensorflow.keras.optimizer import distribute, is_distributed
from trainshed_job.collectives.reduction import Op


def _evaluated(result: Any) -> Any:
    """The result itself, or in a TensorFlow 1 graph its value from Keras's session."""
    if tf.executing_eagerly() or tf.inside_function():
        return result
    return tf.compat.v1.keras.backend.get_session().run(result)


def allreduce(
    value: Any,
    name: str | None = None,
    average: bool | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    op: int | None = None,
    compression: Any = Compression.none,
    process_set: Any = None,
) -> Any:
    result = mpi_ops.allreduce(
        value,
        average,
        compression=compression,
        op=op,
        prescale_factor=prescale_factor,
        postscale_factor=postscale_factor,
        name=name,
        process_set=process_set,
    )
    return _evaluated(result)


def allgather(value: Any, name: str | None = None, process_set: Any = None) -> Any:
    return _evaluated(mpi_ops.allgather(value, name, process_set=process_set))


def broadcast(value: Any, root_rank: int, name: str | None = None, process_set: Any = None) -> Any:
    return _evaluated(mpi_ops.broadcast(value, root_rank, name, process_set=process_set))


def reducescatter(value: Any, name: str | None = None, op: int = Op.Average, process_set: Any = None) -> Any:
    return _evaluated(mpi_ops.reducescatter(value, op=op, name=name, process_set=process_set))


def broadcast_global_variables(root_rank: int) -> Any:
    return _evaluated(functions.broadcast_global_variables(root_rank))


def load_model(
    filepath: Any,
    custom_optimizers: Iterable[type] | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    compression: Any = Compression.none,
    legacy_opts: bool = False,
) -> Any:
    """Load a model, and distribute its optimizer whether or not it was distributed when it was saved."""
    loading.watch()
    objects = {kind.__name__: kind for kind in custom_optimizers or ()}
    objects.update(custom_objects or {})
    model = tf.keras.models.load_model(filepath, custom_objects=objects)
    if getattr(model, "optimizer", None) is None:
        return model
    if not is_distributed(model.optimizer):
        if str(filepath).endswith((".h5", ".hdf5")):
            loading.rebuild_hdf5_optimizer(model, filepath)
        distribute(model.optimizer, Settings())
    if compression is not Compression.none:
        averager = getattr(model.optimizer, "inner_optimizer", model.optimizer)._agg_helper
        averager.settings = averager.settings._replace(compression=compression)
    return model

"""Collectives on plain values, and loading a model so that it goes on averaging."""

from __future__ import annotations

from typing import Any, Iterable, Mapping

import tensorflow as tf

from horovod.tensorflow import functions, mpi_ops
from horovod.tensorflow.compression import Compression
from horovod.tensorflow.gradients import Settings
from horovod.tensorflow.keras.optimizer import distribute
from trainshed_job.collectives.reduction import Op


def _evaluated(result: Any) -> Any:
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
) -> Any:
    scales = prescale_factor, postscale_factor
    return _evaluated(mpi_ops.allreduce(value, average, "", "", compression, op, *scales, name))


def allgather(value: Any, name: str | None = None) -> Any:
    return _evaluated(mpi_ops.allgather(value, name))


def broadcast(value: Any, root_rank: int, name: str | None = None) -> Any:
    return _evaluated(mpi_ops.broadcast(value, root_rank, name))


def reducescatter(value: Any, name: str | None = None, op: int = Op.Average) -> Any:
    return _evaluated(mpi_ops.reducescatter(value, op=op, name=name))


def broadcast_global_variables(root_rank: int) -> Any:
    return _evaluated(functions.broadcast_global_variables(root_rank))


def load_model(
    filepath: Any,
    custom_optimizers: Iterable[type] | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    compression: Any = Compression.none,
    legacy_opts: bool = False,
) -> Any:
    """A distributed optimizer is saved as the plain one, with its state. This loads it and distributes it again."""
    objects = {**{kind.__name__: kind for kind in custom_optimizers or ()}, **(custom_objects or {})}
    model = tf.keras.models.load_model(filepath, custom_objects=objects)
    if getattr(model, "optimizer", None) is not None:
        if str(filepath).endswith((".h5", ".hdf5")) and getattr(model.optimizer, "_trainable_variables", None) == []:
            _reload_optimizer(model, filepath)
        distribute(model.optimizer, Settings(compression=compression))
    return model


def _reload_optimizer(model: Any, filepath: Any) -> None:
    """From an HDF5 file, Keras 3 builds the optimizer for no variables, and it can then take no step."""
    import h5py
    from keras.src.legacy.saving.legacy_h5_format import load_optimizer_weights_from_hdf5_group

    model.optimizer = type(model.optimizer).from_config(model.optimizer.get_config())
    model.optimizer.build(model.trainable_variables)
    with h5py.File(filepath, "r") as file:
        if "optimizer_weights" in file:
            model.optimizer.set_weights([weights[()] for weights in load_optimizer_weights_from_hdf5_group(file)])

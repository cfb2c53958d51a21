"""Sharded embeddings for Keras 2 and 3, on TensorFlow."""

from __future__ import annotations

import os
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
from tensorflow import keras

from trainshed_job.embeddings.optimizers import Optimizer
from trainshed_job.embeddings.table import Table

_no_autograph = tf.autograph.experimental.do_not_convert


class ShardedEmbedding(keras.layers.Layer):
    """Like `keras.layers.Embedding`. Takes the arguments of `Table`.

    Its one weight stands for the table: whichever optimizer updates it makes the table take its step. That works
    through the weight's constraint, which every optimizer applies after its update.
    """

    def __init__(
        self, rows: int, width: int, optimizer: Optimizer | None = None, *, name: str | None = None, **options: Any
    ) -> None:
        super().__init__(name=name)
        if self.compute_dtype == "float16":
            raise ValueError("A sharded table cannot undo loss scaling. Use mixed_bfloat16 rather than mixed_float16.")
        self.supports_jit = False  # XLA cannot compile a call back into Python
        self.table = Table(rows, width, optimizer, name=self.name, **options)
        self.handle = self.add_weight(name="handle", shape=(), initializer="zeros", constraint=_Stepping(self.table))

    def call(self, ids: Any) -> Any:
        return self._embed(ids)  # the decorator would hide this signature from Keras 2

    @_no_autograph
    def _embed(self, ids: Any) -> Any:
        table = self.table
        ids = tf.convert_to_tensor(ids)
        if not ids.dtype.is_integer:
            ids = tf.cast(ids, tf.int64)  # as Keras's own layer does, since inputs are floats by default

        @tf.custom_gradient
        @_no_autograph
        def embedded(handle: Any) -> Any:
            rows, places, keys = tf.numpy_function(
                lambda ids: table.lookup(ids)[:3], [ids], [tf.float32, tf.int64, tf.int64]
            )

            @_no_autograph
            def backward(gradient: Any) -> Any:
                total = tf.math.unsorted_segment_sum(gradient, places, tf.size(keys))
                tf.numpy_function(lambda keys, total: table.add_gradient(keys.copy(), total.copy()), [keys, total], [])
                return tf.zeros_like(handle)

            return tf.ensure_shape(tf.gather(rows, places), ids.shape.concatenate([table.width])), backward

        return tf.cast(embedded(tf.convert_to_tensor(self.handle)), self.compute_dtype)

    def compute_output_shape(self, input_shape: Any) -> tuple[Any, ...]:
        return (*input_shape, self.table.width)

    def get_config(self) -> NoReturn:
        raise NotImplementedError(
            f'Table "{self.name}" is spread over the ranks, and would be missing from the file. For a checkpoint use'
            " save_weights and save_tables; for serving, save plain_model(model)."
        )

    def plain(self, root: int = 0) -> Any:
        """On `root`, an ordinary layer with the whole table; on the other ranks, None. All must call it."""
        if (whole := self.table.gather(root)) is None:
            return None
        layer = keras.layers.Embedding(*whole.shape, embeddings_initializer="zeros", name=self.name)
        layer.build((None,))
        layer.set_weights([whole])
        return layer


class _Stepping(keras.constraints.Constraint):
    def __init__(self, table: Table) -> None:
        self._table = table

    @_no_autograph
    def __call__(self, handle: Any) -> Any:
        def step() -> Any:
            self._table.step()
            return np.float32(0)

        return tf.ensure_shape(tf.numpy_function(step, [], tf.float32), ())


def _layers(model: Any) -> list[ShardedEmbedding]:
    return [layer for layer in model._flatten_layers() if isinstance(layer, ShardedEmbedding)]


def save_tables(model: Any, folder: str | os.PathLike[str]) -> None:
    """Each table goes into a subfolder, numbered in the model's order. `save_weights` has all the rest."""
    for index, layer in enumerate(_layers(model)):
        layer.table.save(os.path.join(folder, f"table-{index}"))


def load_tables(model: Any, folder: str | os.PathLike[str]) -> None:
    for index, layer in enumerate(_layers(model)):
        layer.table.load(os.path.join(folder, f"table-{index}"))


def plain_model(model: Any, root: int = 0) -> Any:
    """On `root`, the model with an `Embedding` for each sharded layer; on the other ranks, None. All must call it.

    The other layers are shared with `model`.
    """
    plain = {layer.name: layer.plain(root) for layer in _layers(model)}

    def rebuilt(layer: Any) -> Any:
        if isinstance(layer, ShardedEmbedding):
            return plain[layer.name]
        if not isinstance(layer, keras.layers.Layer) or not _layers(layer):
            return layer
        if not isinstance(layer, keras.Sequential) and not hasattr(layer, "_nodes_by_depth"):
            raise TypeError(
                f"{type(layer).__name__} is neither a functional nor a sequential model, so it cannot be rebuilt."
                " Make it again with `layer.plain()` in place of each sharded layer."
            )
        return keras.models.clone_model(layer, clone_function=rebuilt)

    return None if None in plain.values() else rebuilt(model)

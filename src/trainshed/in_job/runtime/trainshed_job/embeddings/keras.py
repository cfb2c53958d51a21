"""Sharded embeddings for Keras 2 and 3, on TensorFlow."""

from __future__ import annotations

import os
from typing import Any, NoReturn

import tensorflow as tf
from tensorflow import keras

from trainshed_job.collectives import buffers
from trainshed_job.embeddings import keras_clipping, keras_files, keras_steps, kernels
from trainshed_job.embeddings.optimizers import Optimizer
from trainshed_job.embeddings.table import Table
from trainshed_job.tensorflow_updates import no_autograph, unwrapped


class ShardedEmbedding(keras.layers.Layer):
    """Like `keras.layers.Embedding`. Takes the arguments of `Table`.

    Its one weight stands for the table: whichever optimizer updates it makes the table take its step.
    """

    def __init__(
        self,
        rows: int,
        width: int,
        optimizer: Optimizer | None = None,
        *,
        name: str | None = None,
        save_whole: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(name=name, autocast=False)  # ids that come as floats would be rounded to half precision
        self.supports_jit = False  # XLA cannot compile a call back into Python
        self.table = Table(rows, width, optimizer, name=self.name, save_whole=save_whole, **options)
        self.handle = self.add_weight(name="handle", shape=(), dtype="float32", initializer="zeros")
        self._gradients = keras_steps.connect(self.handle, self.table)
        if save_whole:
            self._checkpointed_table = keras_files.CheckpointedTable(self.table)

    def call(self, ids: Any) -> Any:
        return self._embed(ids)  # the decorator would hide this signature from Keras 2

    @no_autograph
    def _embed(self, ids: Any) -> Any:
        """The rows of these ids. Their gradient goes to the table, and TensorFlow gets a number in its place."""
        table = self.table
        ids = tf.convert_to_tensor(ids)
        if not ids.dtype.is_integer:
            ids = tf.cast(ids, tf.int64)  # as Keras's own layer does, since inputs are floats by default

        in_kernels = not tf.config.get_visible_devices("GPU") and kernels.outrun_framework(_threads())

        @tf.custom_gradient
        @no_autograph
        def embedded(handle: Any) -> Any:
            lookup = self._lookup_and_gather if in_kernels else self._lookup
            rows, places, keys = tf.numpy_function(lookup, [ids, handle], [tf.float32, tf.int64, tf.int64])

            @no_autograph
            def backward(gradient: Any) -> Any:
                keras_clipping.note_backward_pass()
                if in_kernels:
                    return keras_steps.scalar_from(self._sum_and_add, keys, places, gradient)
                total = tf.math.unsorted_segment_sum(gradient, places, tf.size(keys))
                return keras_steps.scalar_from(self._gradients.add, keys, total)

            embeddings = rows if in_kernels else tf.gather(rows, places)
            return tf.ensure_shape(embeddings, ids.shape.concatenate([table.width])), backward

        handle = unwrapped(self.handle)
        handle = getattr(handle, "_variable", handle)  # under mixed precision, Keras 2 would read it as a half float
        return tf.cast(embedded(tf.convert_to_tensor(handle)), self.compute_dtype)

    def _lookup(self, ids: Any, handle: Any) -> Any:
        """The table's `rows`, `places` and `keys` for these ids, on NumPy. The handle's value must still be 0."""
        if handle != 0:
            raise ValueError(
                f'The weight that stands for table "{self.name}" was assigned to, which does not train the table.'
                " Give its gradient to an optimizer."
            )
        found = self.table.lookup(ids)
        return found.rows, found.places, found.keys

    def _lookup_and_gather(self, ids: Any, handle: Any) -> Any:
        """`_lookup`, with the embeddings of the ids in place of the distinct rows."""
        rows, places, keys = self._lookup(ids, handle)
        (embeddings,) = buffers.allocate(rows.dtype, [(*places.shape, self.table.width)])
        rows.take(places, 0, embeddings, "clip")  # the default mode would copy through a buffer
        return embeddings, places, keys

    def _sum_and_add(self, keys: Any, places: Any, gradient: Any) -> Any:
        """Give the table the gradient of `_lookup_and_gather`'s embeddings. Returns the number that stands for it."""
        return self._gradients.add(keys, kernels.sum_by_place(gradient, places, len(keys)))

    def save_own_variables(self, store: Any) -> None:
        """Keras's hook for writing a layer into a `.weights.h5` file."""
        super().save_own_variables(store)
        if self.table.save_whole:
            keras_files.write_table(self.table, store)

    def load_own_variables(self, store: Any) -> None:
        """Keras's hook for reading a layer from a `.weights.h5` file."""
        self.handle.assign(0.0)
        keras_files.read_table(self.table, store)

    def compute_output_shape(self, input_shape: Any) -> tuple[Any, ...]:
        return (*input_shape, self.table.width)

    def get_config(self) -> NoReturn:
        """Raise, which keeps Keras from saving the whole model without its table."""
        raise NotImplementedError(
            f'Table "{self.name}" is spread over the ranks, and would be missing from the file. For a checkpoint use'
            " save_weights; for serving, save plain_model(model)."
        )

    def plain(self, root: int = 0) -> Any:
        """On `root`, an ordinary layer with the whole table; on the other ranks, None. All must call it."""
        whole = self.table.gather(root)
        if whole is None:
            return None
        layer = keras.layers.Embedding(*whole.shape, embeddings_initializer="zeros", name=self.name)
        layer.build((None,))
        layer.set_weights([whole])
        return layer


keras_files.wrap_keras(ShardedEmbedding)


def _threads() -> int:
    """How many threads TensorFlow may use for one operation on the CPU."""
    chosen = tf.config.threading.get_intra_op_parallelism_threads() or os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    return int(chosen) if str(chosen).isdecimal() and int(chosen) else os.cpu_count() or 1


def _layers(model: Any) -> list[ShardedEmbedding]:
    """The model's sharded layers, also those of nested models."""
    return [layer for layer in model._flatten_layers() if isinstance(layer, ShardedEmbedding)]


def save_tables(model: Any, folder: str | os.PathLike[str]) -> None:
    """Save each of the model's tables into a subfolder, numbered in the model's order. All ranks must call it."""
    for index, layer in enumerate(_layers(model)):
        layer.table.save(os.path.join(folder, f"table-{index}"))


def load_tables(model: Any, folder: str | os.PathLike[str]) -> None:
    """Load what `save_tables` wrote, however many ranks wrote it. All ranks must call it."""
    for index, layer in enumerate(_layers(model)):
        layer._gradients.discard()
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

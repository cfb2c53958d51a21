"""Puts the tables into what Keras saves and loads.

Keras asks a layer for its state only in `.weights.h5` files and TensorFlow's checkpoints. Elsewhere it reads the
variables itself, so those functions are wrapped.
"""

from __future__ import annotations

import functools
import importlib
import io
from typing import Any, Callable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow import keras

from trainshed_job.embeddings.table import Table
from trainshed_job.embeddings.whole import ROWS

_GROUP = "sharded_tables"  # in an HDF5 file of Keras 2's older format


def write_table(table: Table, store: Any) -> None:
    """Put the rows and the optimizer's state into a mapping of arrays."""
    for name in (ROWS, *table.whole.state_names):
        store[name] = table.whole.read(name)
    store["steps"] = np.array(table.whole.steps)


def read_table(table: Table, store: Any) -> None:
    """The inverse of `write_table`. As in Keras, the state of another kind of optimizer is left out."""
    names = set(store.keys())
    if ROWS not in names:
        return
    table.whole.write(store[ROWS])
    if {name for name in names if name.startswith("state_")} == set(table.whole.state_names):
        arrays = [store[name] for name in table.whole.state_names]
        table.whole.write_state(arrays, int(np.array(store["steps"])))


class CheckpointedTable(tf.train.experimental.PythonState):
    """A table in a `tf.train.Checkpoint`."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def serialize(self) -> bytes:
        arrays: dict[str, Any] = {}
        write_table(self._table, arrays)
        stream = io.BytesIO()
        np.savez(stream, **arrays)
        return stream.getvalue()

    def deserialize(self, string_value: bytes) -> None:
        read_table(self._table, np.load(io.BytesIO(string_value)))


def wrap_keras(layer_class: Any) -> None:
    """Make the functions that know only variables take in the tables of these layers."""

    def layers_of(model: Any) -> list[Any]:
        return [layer for layer in model._flatten_layers() if isinstance(layer, layer_class) and layer.table.save_whole]

    def wrap(owner: Any, name: str, around: Callable[..., Any], model_place: int = 0) -> None:
        """Have `around` called in place of a function, whenever the model among its arguments has tables."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            layers = layers_of(args[model_place])
            return around(original, layers, *args, **kwargs) if layers else original(*args, **kwargs)

        setattr(owner, name, wrapper)

    for owner in (keras.Model, layer_class):
        wrap(owner, "get_weights", _get_weights)
        wrap(owner, "set_weights", _set_weights)
    wrap(keras.Model, "load_weights", _load_weights)
    package, is_keras_2, _ = keras.Model.__module__.partition(".engine.")
    if is_keras_2:
        try:
            hdf5_format = importlib.import_module(f"{package}.saving.legacy.hdf5_format")
        except ImportError:  # before Keras 2.11
            hdf5_format = importlib.import_module(f"{package}.saving.hdf5_format")
        wrap(hdf5_format, "save_weights_to_hdf5_group", _save_to_hdf5, model_place=1)
        wrap(hdf5_format, "load_weights_from_hdf5_group", _load_from_hdf5, model_place=1)


def _places(model: Any, layers: Sequence[Any]) -> dict[int, Table]:
    """Each table, by the place of its layer's weight among the model's."""
    tables = {id(layer.handle): layer.table for layer in layers}
    return {place: tables[id(weight)] for place, weight in enumerate(model.weights) if id(weight) in tables}


def _get_weights(original: Callable[..., Any], layers: Sequence[Any], model: Any) -> list[Any]:
    """`get_weights`, with each table's rows in place of the weight that stands for it."""
    weights = original(model)
    for place, table in _places(model, layers).items():
        if not table.whole.lacks_rows:
            weights[place] = table.whole.read()
    return weights


def _set_weights(original: Callable[..., Any], layers: Sequence[Any], model: Any, weights: Sequence[Any]) -> None:
    """`set_weights`, which takes each table's rows from the place of the weight that stands for it."""
    tables = _places(model, layers)
    original(model, [np.zeros((), np.float32) if place in tables else value for place, value in enumerate(weights)])
    for place, table in tables.items():
        if np.ndim(weights[place]):
            table.whole.write(weights[place])
        else:
            table.whole.note_rows_absent()


def _load_weights(original: Callable[..., Any], layers: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    """`load_weights`, which also notices a file that has a layer's weight but not its table.

    The weight is always saved as 0. So it is set to 1 first, and is 0 afterwards only if the file had the layer.
    """
    writes_before = [layer.table.whole.writes for layer in layers]
    for layer in layers:
        layer.handle.assign(1.0)
    try:
        result = original(*args, **kwargs)
        for layer, writes in zip(layers, writes_before):
            if layer.handle.numpy() == 0 and layer.table.whole.writes == writes:
                layer.table.whole.note_rows_absent()
        return result
    finally:
        for layer in layers:
            layer.handle.assign(0.0)


def _save_to_hdf5(original: Callable[..., Any], layers: Sequence[Any], file: Any, model: Any) -> None:
    """Keras 2's writer of HDF5 weights, followed by the tables in a group of their own."""
    original(file, model)
    for index, layer in enumerate(layers):
        write_table(layer.table, file.create_group(f"{_GROUP}/{index}"))


def _load_from_hdf5(original: Callable[..., Any], layers: Sequence[Any], file: Any, model: Any) -> None:
    """Keras 2's reader of HDF5 weights, followed by the tables if the file has them."""
    original(file, model)
    for index, layer in enumerate(layers):
        read_table(layer.table, file.get(f"{_GROUP}/{index}", {}))

"""Models that Keras has saved as one file. TensorFlow is imported only once there is such a file."""

from __future__ import annotations

import inspect
import io
import os
import tempfile
import zipfile
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, Iterator

from trainshed_job.serving.defaults.model_files import only_file
from trainshed_job.serving.messages import RefusalError

_SUFFIXES = (".keras", ".h5", ".hdf5")
_LONGEST_CAUSE = 300


def folder_with_one(folder: str) -> str | None:
    """The model's folder if it holds a Keras file, or else its only subfolder that does, such as `1`."""
    if _holds_one(Path(folder)):
        return folder
    subfolders = [path for path in Path(folder).iterdir() if path.is_dir() and _holds_one(path)]
    return str(subfolders[0]) if len(subfolders) == 1 else None


def load(folder: str) -> Any:
    """The Keras model in a model's folder, without its loss and its optimizer."""
    import tensorflow as tf

    path = only_file(folder_with_one(folder) or folder, ["model.keras"], _SUFFIXES, _is_whole_model)
    name = os.path.basename(path)
    if not _is_whole_model(path):
        raise RefusalError(
            f"{name} is no whole Keras model. If it holds only weights, write a model_fn that builds the model,"
            " or save that with model.save."
        )
    load_model = tf.keras.models.load_model
    options = {"compile": False}
    if "safe_mode" in inspect.signature(load_model).parameters:
        options["safe_mode"] = False  # for Lambda layers; to serve a model is to trust its code
    try:
        return load_model(path, **options)
    except (ValueError, TypeError) as error:
        raise RefusalError(
            f"Keras cannot load {name}: {_cause(error)} For a model with classes of your own,"
            " write a model_fn, or export a SavedModel."
        ) from None


@contextmanager
def as_saved_model(folder: str) -> Iterator[str]:
    """A temporary SavedModel of the Keras model in a folder, so that it answers as a SavedModel does."""
    import tensorflow as tf

    if not tf.executing_eagerly():
        tf.keras.backend.set_learning_phase(0)  # before the graph is built, which then has no dropout
    model = load(folder)
    with tempfile.TemporaryDirectory() as scratch:
        exported = f"{scratch}/model"
        try:
            _export(model, exported)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise RefusalError(
                f"The Keras model cannot be exported as a SavedModel: {_cause(error)} Write a model_fn."
            ) from None
        yield exported


def _export(model: Any, folder: str) -> None:
    """Save a model for serving, in the way that this version of TensorFlow has for it."""
    import tensorflow as tf

    if not tf.executing_eagerly():
        inputs = dict(zip(model.input_names, model.inputs))
        outputs = dict(zip(model.output_names, model.outputs))
        tf.compat.v1.saved_model.simple_save(tf.compat.v1.keras.backend.get_session(), folder, inputs, outputs)
    elif hasattr(model, "input_names"):  # Keras 2
        tf.saved_model.save(model, folder)
    else:
        with redirect_stdout(io.StringIO()):  # it would describe a folder that is about to be removed
            model.export(folder)


def _holds_one(folder: Path) -> bool:
    return any(path.suffix in _SUFFIXES and path.is_file() for path in folder.iterdir())


def _is_whole_model(path: str) -> bool:
    """Whether a file holds a model's layers, and not only weights or other arrays."""
    import h5py

    if not h5py.is_hdf5(path):  # before 2.13, TensorFlow writes HDF5 to a .keras file too
        return zipfile.is_zipfile(path)
    with h5py.File(path, "r") as file:
        return "model_config" in file.attrs


def _cause(error: Exception) -> str:
    """The innermost cause of one of Keras's errors, which hold whole configs, as a short sentence."""
    text = str(error).rpartition("Exception encountered: ")[2].strip().partition("\n")[0]
    return text.partition(" Full object config")[0][:_LONGEST_CAUSE].rstrip(".") + "."

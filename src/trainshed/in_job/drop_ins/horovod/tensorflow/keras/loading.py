"""Distributes again an optimizer that was distributed when it was saved, whichever function loads it."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
from typing import Any

from horovod.tensorflow.keras import marks
from horovod.tensorflow.keras.optimizer import distribute, is_distributed
from trainshed_job.tensorflow_updates import keras_optimizer_bases

_HDF5_FORMAT = "keras.src.legacy.saving.legacy_h5_format"


def watch() -> None:
    """Distribute the marked optimizers that exist already, and all that are made from now on."""
    for base in keras_optimizer_bases():
        _watch_class(base)


@functools.lru_cache(maxsize=None)
def _watch_class(base: Any) -> None:
    """Patch one base class of optimizers, once, and look through its instances that exist already."""
    original = base.__init__

    @functools.wraps(original)
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _distribute_if_marked(self)

    base.__init__ = initialise
    if hasattr(base, "stateless_apply"):  # Keras 3
        _watch_hdf5_files()
    for candidate in gc.get_referrers(*_subclasses(base)):  # a script may load its model before hvd.init()
        if issubclass(type(candidate), base):
            _distribute_if_marked(candidate)


def _subclasses(base: Any) -> list[Any]:
    """The class, and its subclasses at every depth."""
    return [base, *(kind for child in base.__subclasses__() for kind in _subclasses(child))]


def _distribute_if_marked(optimizer: Any) -> None:
    """If the optimizer's name has a mark, take the mark off and distribute the optimizer as it says."""
    attribute = "name" if "name" in vars(optimizer) else "_name"
    mark = marks.read(vars(optimizer).get(attribute))
    if mark:
        vars(optimizer)[attribute] = mark.name
        distribute(optimizer, mark.settings)
        optimizer._agg_helper.saved_local_places = mark.local_places


def _watch_hdf5_files() -> None:
    """Have Keras 3 rebuild a distributed optimizer whenever it loads one from HDF5."""
    module: Any = importlib.import_module(_HDF5_FORMAT)
    original = module.load_model_from_hdf5

    @functools.wraps(original)
    def load(filepath: Any, *args: Any, **kwargs: Any) -> Any:
        model = original(filepath, *args, **kwargs)
        if is_distributed(getattr(model, "optimizer", None)):
            rebuild_hdf5_optimizer(model, filepath)
        return model

    module.load_model_from_hdf5 = load


def rebuild_hdf5_optimizer(model: Any, source: Any) -> None:
    """Replace the optimizer that Keras 3 loaded from an HDF5 file by one that works, with the stored state.

    Keras 3 builds it for no variables, and it can then take no step. `source` is the file's path, or the open file.
    """
    if getattr(model.optimizer, "_trainable_variables", None) != []:
        return
    import h5py  # not every version of Keras requires it

    model.optimizer = type(model.optimizer).from_config(model.optimizer.get_config())
    model.optimizer.build(model.trainable_variables)
    model._compile_config.config["optimizer"] = model.optimizer  # the next save describes this one
    opened = contextlib.nullcontext(source) if isinstance(source, h5py.File) else h5py.File(source, "r")
    with opened as file:
        if "optimizer_weights" in file:
            stored = importlib.import_module(_HDF5_FORMAT).load_optimizer_weights_from_hdf5_group(file)
            # A loss-scaling optimizer's set_weights would leave out the optimizer inside it.
            for variable, values in zip(model.optimizer.variables, stored):
                variable.assign(values[()])

"""Loading a model that joblib or pickle has saved."""

from __future__ import annotations

import functools
import pickle
from contextlib import suppress
from importlib import import_module
from typing import Any

from trainshed_job.serving.defaults.model_files import only_file

# Before 0.21, scikit-learn has a joblib of its own, and neither reads the arrays that the other has saved.
_JOBLIBS = ("joblib", "sklearn.externals.joblib")


def load_model(folder: str) -> Any:
    """The model among a folder's pickles, of which the others may hold its columns or its scores."""
    load_once = functools.lru_cache(maxsize=None)(load)

    def is_model(path: str) -> bool:
        return hasattr(load_once(path), "predict")

    return load_once(only_file(folder, ["model.joblib", "model.pkl"], [".joblib", ".pkl", ".pickle"], is_model))


def load(path: str) -> Any:
    """The object in a file. If no joblib can read it, this raises the error of the first."""
    joblibs = []
    for name in _JOBLIBS:
        with suppress(ImportError):
            joblibs.append(import_module(name))
    if not joblibs:
        with open(path, "rb") as file:
            return pickle.load(file)
    errors = []
    for joblib in joblibs:
        try:
            return joblib.load(path)
        except Exception as error:
            errors.append(error)
    raise errors[0]

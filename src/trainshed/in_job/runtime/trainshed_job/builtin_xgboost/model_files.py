"""Writes and reads Boosters, and tells what any version of XGBoost knows of one."""

from __future__ import annotations

import json
import os
import pickle
import re
import struct
from pathlib import Path
from typing import Any, Sequence

import numpy
import xgboost

from trainshed_job.builtin_xgboost.image import RELEASE
from trainshed_job.serving.defaults import pickles

MODEL_NAME = "xgboost-model"
FORMAT_ATTRIBUTE = "trainshed_data_format"  # of a Booster that the algorithm has trained: the format of its data

_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_PICKLE_PROTOCOL = 4
_VOTING_OBJECTIVES = ("multi:softmax", "binary:hinge")
# The start of a model of XGBoost 0.90: its number of features, its number of classes, and its objective's length.
_OLD_HEADER = struct.Struct("<4xIi124xQ")


def write(path: str, content: bytes) -> None:
    """Write a file that appears whole or not at all."""
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    unfinished = os.path.join(folder, f".{name}.tmp")
    with open(unfinished, "wb") as file:
        file.write(content)
    os.replace(unfinished, path)


def save(booster: xgboost.Booster, path: str, *, as_pickle: bool) -> None:
    """Save a model as a pickle, or in the format of `save_model`."""
    write(path, pickle.dumps(booster, _PICKLE_PROTOCOL) if as_pickle else bytes(booster.save_raw()))


def load(path: str) -> Any:
    """The model in a pickle, or in any of XGBoost's own formats."""
    return pickles.load(path) if _is_pickle(path) else load_native(path)


def load_native(path: str) -> xgboost.Booster:
    """The model in one of XGBoost's own formats."""
    if RELEASE < (1, 3):  # from memory, these read no JSON, and end the process if the model is cut short
        return xgboost.Booster(model_file=path)
    # From a file, newer ones go by its ending, and warn if it has none.
    return xgboost.Booster(model_file=bytearray(Path(path).read_bytes()))


def is_model(path: str) -> bool:
    """Whether a file holds a model, rather than what was saved beside one."""
    if _is_pickle(path):
        return hasattr(pickles.load(path), "predict")
    # Loading other JSON as a model can crash an older XGBoost.
    return not path.endswith(".json") or b'"gradient_booster"' in Path(path).read_bytes()


def _is_pickle(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) in _PICKLE_STARTS


def folds_in(folder: str) -> list[str]:
    """The paths of the models that a cross-validation has left in a folder."""
    return [f"{folder}/{name}" for name in sorted(os.listdir(folder)) if re.fullmatch(f"{MODEL_NAME}-[0-9]+", name)]


class Model:
    """One Booster, or several that predict together: by vote where they give classes, and otherwise by their mean."""

    def __init__(self, boosters: Sequence[xgboost.Booster]) -> None:
        self.boosters = boosters
        self.width, self.class_count, self.objective = facts_of(boosters[0])
        self.feature_names = getattr(boosters[0], "feature_names", None)
        self.data_format = boosters[0].attr(FORMAT_ATTRIBUTE)  # None unless the algorithm has trained it

    def predict(self, matrix: xgboost.DMatrix) -> Any:
        """The prediction for each row."""
        predictions = numpy.array([predict_best(booster, matrix) for booster in self.boosters])
        if self.objective in _VOTING_OBJECTIVES:
            return vote(predictions)
        return predictions.mean(axis=0)


def facts_of(booster: xgboost.Booster) -> tuple[int, int, str]:
    """A Booster's number of features, its number of classes (0 unless there are several outputs), and its objective."""
    if RELEASE < (1, 0):
        raw = booster.save_raw()
        width, class_count, length = _OLD_HEADER.unpack_from(raw)
        return width, class_count, raw[_OLD_HEADER.size :][:length].decode()
    learner = json.loads(booster.save_config())["learner"]
    sizes = learner["learner_model_param"]
    return int(sizes["num_feature"]), int(sizes["num_class"]), learner["objective"]["name"]


def predict_best(booster: xgboost.Booster, matrix: xgboost.DMatrix) -> Any:
    """Predict with the rounds up to the best one, if early stopping has kept later ones in a pickled Booster."""
    limit = vars(booster).get("best_ntree_limit")
    if limit and RELEASE < (2, 0) and getattr(booster, "booster", None) != "gblinear":
        return booster.predict(matrix, ntree_limit=limit, validate_features=False)
    return booster.predict(matrix, validate_features=False)


def vote(classes: Any) -> Any:
    """The most frequent value in each column of a table, and of equally frequent ones the lowest."""
    candidates = numpy.unique(classes)
    votes = [(classes == candidate).sum(axis=0) for candidate in candidates]
    return candidates[numpy.argmax(votes, axis=0)]

"""The metrics' names, and those that the algorithm computes itself, from totals that add up over hosts."""

from __future__ import annotations

import math
from typing import Any

import numpy

from trainshed_job.builtin_xgboost.errors import UserError

_OF_CLASSES = """
    accuracy balanced_accuracy f1 f1_binary f1_macro precision precision_macro precision_micro recall recall_macro
    recall_micro
"""
_OF_XGBOOST = """
    aft-nloglik auc aucpr cox-nloglik error gamma-deviance gamma-nloglik interval-regression-accuracy logloss map mape
    merror mlogloss mphe ndcg poisson-nloglik rmsle tweedie-nloglik
"""
OF_CLASSES = frozenset(_OF_CLASSES.split())
OF_ERRORS = frozenset({"mae", "mse", "r2", "rmse"})
OWN = OF_CLASSES | OF_ERRORS
NAMES = OWN.union(_OF_XGBOOST.split())

_MAXIMIZED = OF_CLASSES | {"auc", "aucpr", "interval-regression-accuracy", "map", "ndcg", "r2"}
_OF_TWO_CLASSES = ("f1_binary", "precision", "recall")


def is_maximized(name: str) -> bool:
    """Whether a higher value of the metric is better."""
    return name.partition("@")[0] in _MAXIMIZED


def classes_of(predictions: Any, objective: str) -> Any:
    """The class that each of a model's predictions stands for."""
    if predictions.ndim > 1:
        return predictions.argmax(axis=1)
    if objective == "multi:softmax":
        return predictions.astype(int)
    threshold = 0 if objective == "binary:logitraw" else 0.5
    return (predictions > threshold).astype(int)


def confusion(labels: Any, classes: Any, count: int) -> Any:
    """How many rows of each label (the matrix's rows) were given each of `count` classes (its columns)."""
    if not numpy.isin(labels, range(count)).all():
        raise UserError(f"Metrics such as accuracy and f1 need labels that are whole numbers from 0 to {count - 1}.")
    return numpy.bincount(labels.astype(int) * count + classes, minlength=count * count).reshape(count, count)


def of_confusion(name: str, matrix: Any) -> float:
    """One of `OF_CLASSES`, as scikit-learn defines it."""
    right = matrix.diagonal()
    actual = matrix.sum(axis=1)
    predicted = matrix.sum(axis=0)
    if name in ("accuracy", "precision_micro", "recall_micro"):
        return right.sum() / matrix.sum()
    recalls = right / numpy.maximum(actual, 1)
    if name == "balanced_accuracy":
        return recalls[actual > 0].mean()
    by_class = {
        "recall": recalls,
        "precision": right / numpy.maximum(predicted, 1),
        "f1": 2 * right / numpy.maximum(actual + predicted, 1),
    }
    kind = name.partition("_")[0]
    if name not in _OF_TWO_CLASSES:
        return by_class[kind][actual + predicted > 0].mean()
    if len(matrix) > 2:
        raise UserError(f"The metric {name} is for two classes. With more, use {kind}_macro.")
    return by_class[kind][1]


def error_totals(labels: Any, predictions: Any) -> Any:
    """The count of rows, and the sums of the absolute errors, the squared errors, the labels and their squares."""
    if predictions.ndim > 1:
        raise UserError(
            "The metrics mae, mse, r2 and rmse need one prediction a row, and multi:softprob gives several."
        )
    labels = labels.astype(float)
    errors = labels - predictions
    return numpy.array([len(labels), abs(errors).sum(), (errors**2).sum(), labels.sum(), (labels**2).sum()])


def of_error_totals(name: str, totals: Any) -> float:
    """One of `OF_ERRORS`, as scikit-learn defines it."""
    count, absolute, squared, label_sum, label_squares = totals
    if name == "r2":
        spread = label_squares - label_sum**2 / count
        return 1 - squared / spread if spread > 0 else float(squared == 0)
    return {"mae": absolute / count, "mse": squared / count, "rmse": math.sqrt(squared / count)}[name]

"""Batching for scikit-learn, whose `predict` takes far longer to check its input than to work out a row."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Callable, Mapping

# No estimator in these lets a row's result depend on the other rows, as one that iterates to a tolerance would.
_ROWWISE_PACKAGES = (
    "sklearn.compose",
    "sklearn.ensemble",
    "sklearn.impute._base",
    "sklearn.linear_model",
    "sklearn.naive_bayes",
    "sklearn.neural_network",
    "sklearn.pipeline",
    "sklearn.preprocessing",
    "sklearn.svm",
    "sklearn.tree",
)


def is_rowwise(model: Any) -> bool:
    """Whether the model treats each row by itself, being made only of known estimators. A user's code might not."""
    if not type(model).__module__.startswith(_ROWWISE_PACKAGES):
        return False
    with suppress(AttributeError):  # a pickle from another version may lack a parameter
        parts = model.get_params(deep=True).values()
        acting = [part for part in parts if (callable(part) or hasattr(part, "fit")) and not isinstance(part, type)]
        return "predict" not in vars(model) and all(
            type(part).__module__.startswith(_ROWWISE_PACKAGES) for part in acting
        )
    return False


def predict_batches(inputs: Mapping[int, Any], predict: Callable[[Any], Any]) -> dict[int, Any]:
    """Predict the inputs that are tables of numbers, with one call for all those of one type and width.

    Returns the predictions by the inputs' keys. If the model refuses a call, its tables are left out.
    """
    import numpy as np

    alike: dict[Any, dict[int, Any]] = {}
    for key, rows in inputs.items():
        if isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.size and rows.dtype.kind in "iuf":
            alike.setdefault((rows.dtype, rows.shape[1]), {})[key] = rows
    predictions = {}
    for tables in alike.values():
        with suppress(Exception):
            joined = predict(np.concatenate(list(tables.values())))
            start = 0
            for key, rows in tables.items():
                predictions[key] = joined[start : start + len(rows)]
                start += len(rows)
    return predictions

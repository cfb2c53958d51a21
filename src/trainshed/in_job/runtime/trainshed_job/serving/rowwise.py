"""Batching for scikit-learn, whose `predict` takes far longer to check its input than to work out a row."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Callable, Mapping

# No estimator in these lets a row's result depend on the other rows, as one that iterates to a tolerance would.
_PACKAGES = ("compose", "ensemble", "impute._base", "linear_model", "naive_bayes", "neural_network", "pipeline")
_PREFIXES = tuple(f"sklearn.{name}" for name in (*_PACKAGES, "preprocessing", "svm", "tree"))


def is_rowwise(model: Any) -> bool:
    """Whether the model is made of such estimators alone. Any code of the user's might look across rows."""
    if not type(model).__module__.startswith(_PREFIXES):
        return False
    with suppress(AttributeError):  # a pickle from another version may lack a parameter
        parts = model.get_params(deep=True).values()
        acting = [part for part in parts if (callable(part) or hasattr(part, "fit")) and not isinstance(part, type)]
        return "predict" not in vars(model) and all(type(part).__module__.startswith(_PREFIXES) for part in acting)
    return False


def together(inputs: Mapping[int, Any], predict: Callable[[Any], Any]) -> dict[int, Any]:
    """Predictions for the tables of numbers. If the model refuses one, all those of its shape and type are left out."""
    import numpy as np

    alike: dict[Any, dict[int, Any]] = {}
    for key, rows in inputs.items():
        if isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.size and rows.dtype.kind in "iuf":
            alike.setdefault((rows.dtype, rows.shape[1]), {})[key] = rows
    predictions = {}
    for tables in alike.values():
        with suppress(Exception):
            joined, start = predict(np.concatenate(list(tables.values()))), 0
            for key, rows in tables.items():
                predictions[key] = joined[start : start + len(rows)]
                start += len(rows)
    return predictions

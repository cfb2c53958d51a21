"""The fields of an answer that the variable SAGEMAKER_INFERENCE_OUTPUT selects."""

from __future__ import annotations

import math
from typing import Any, Sequence

from trainshed_job.builtin_xgboost import metrics
from trainshed_job.builtin_xgboost.errors import UserError, warn
from trainshed_job.builtin_xgboost.model_files import Model

_OF_CLASSIFIERS = ("predicted_label", "labels", "raw_score", "raw_scores")
_OF_PROBABILITIES = ("probability", "probabilities")


def parse(selection: str, model: Model) -> list[str]:
    """The selected fields' names. Warns of those that the model's objective does not give."""
    names = selection.replace(" ", "").lower().split(",")
    given = _fields_of(model.objective)
    if not given:
        raise UserError(f"SAGEMAKER_INFERENCE_OUTPUT cannot be used with the objective {model.objective}.")
    for name in names:
        if name not in given:
            warn(f'"{name}" will be NaN, since the objective {model.objective} gives only {", ".join(given)}.')
    return names


def select(names: Sequence[str], predictions: Any, model: Model) -> list[dict[str, Any]]:
    """The selected fields of each prediction."""
    given = _fields_of(model.objective)
    labels = list(range(model.class_count or 2))
    selected = []
    for value, predicted in zip(predictions.tolist(), metrics.classes_of(predictions, model.objective).tolist()):
        scores = value if isinstance(value, list) else [1 - value, value]
        score = max(value) if isinstance(value, list) else value
        fields = {
            "predicted_score": value,
            "predicted_label": value if model.objective in ("binary:hinge", "multi:softmax") else predicted,
            "labels": labels,
            "probability": score,
            "probabilities": scores,
            "raw_score": score,
            "raw_scores": scores,
        }
        selected.append({name: fields[name] if name in given else math.nan for name in names})
    return selected


def as_csv(fields: dict[str, Any]) -> str:
    """One prediction's fields as a line of CSV, in which a list is one quoted field."""
    return ",".join(f'"{value}"' if isinstance(value, list) else str(value) for value in fields.values())


def _fields_of(objective: str) -> tuple[str, ...]:
    if objective in ("binary:logistic", "multi:softprob"):
        return (*_OF_CLASSIFIERS, *_OF_PROBABILITIES)
    if objective.startswith(("binary:", "multi:")):
        return _OF_CLASSIFIERS
    return ("predicted_score",) if objective.startswith("reg:") else ()

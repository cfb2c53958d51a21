"""Scores of a whole set of predictions. A mean of the batches' or the ranks' AUCs would be another number."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def auc(labels: Any, probabilities: Any) -> float:
    """The chance that a positive row outranks a negative one. A tie counts half."""
    _, places = np.unique(probabilities, return_inverse=True)
    positives, negatives = np.bincount(places, labels), np.bincount(places, 1 - labels)
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else math.nan


def scores(labels: Any, probabilities: Any) -> dict[str, float]:
    of_the_truth = np.where(labels, probabilities, 1 - probabilities).astype(np.float64)
    return {
        "auc": auc(labels, probabilities),
        "log_loss": float(-np.log(np.maximum(of_the_truth, 1e-7)).mean()),
        "accuracy": float(((probabilities > 0.5) == labels).mean()),
    }

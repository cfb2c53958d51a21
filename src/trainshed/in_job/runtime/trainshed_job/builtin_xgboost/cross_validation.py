"""Cross-validation: one model for each fold, and each row's prediction by the models that did not see it."""

from __future__ import annotations

from typing import Any, Sequence

import numpy

from trainshed_job.builtin_xgboost import metrics, model_files
from trainshed_job.builtin_xgboost.boosting import Result
from trainshed_job.builtin_xgboost.errors import UserError
from trainshed_job.builtin_xgboost.rows import Rows
from trainshed_job.builtin_xgboost.settings import Settings


def splits(rows: Rows, settings: Settings) -> list[tuple[Any, Any]]:
    """For each fold of each repeat, the indexes of its training rows and of its validation rows.

    They follow from `seed`, so that a resumed job has the same folds as its checkpoints.
    """
    from sklearn import model_selection  # slow to import, and other jobs do without

    kind = model_selection.RepeatedStratifiedKFold if settings.is_classification else model_selection.RepeatedKFold
    seed = settings.parameters.get("seed", 0) % 2**32
    splitter = kind(n_splits=settings.folds, n_repeats=settings.repeats, random_state=seed)
    try:
        return list(splitter.split(numpy.arange(rows.length), rows.labels))
    except ValueError as error:
        raise UserError(f"The data cannot be split into the {settings.folds} folds of _kfold: {error}") from None


def mean_scores(results: Sequence[Result]) -> dict[str, float]:
    """Each metric's mean over the folds."""
    return {name: float(numpy.mean([result.scores[name] for result in results])) for name in results[0].scores}


def write_predictions(path: str, rows: Rows, results: Sequence[Result], settings: Settings) -> None:
    """Write a line for each row: its label, its mean prediction, and for a classifier the most frequent class."""
    values = numpy.zeros((settings.repeats, rows.length))
    classes = numpy.zeros_like(values)
    for index, (result, (_, unseen)) in enumerate(zip(results, splits(rows, settings))):
        repeat = index * settings.repeats // len(results)
        predictions = model_files.predict_best(result.booster, rows.only(unseen).dmatrix())
        values[repeat, unseen] = predictions.max(axis=1) if predictions.ndim > 1 else predictions
        classes[repeat, unseen] = metrics.classes_of(predictions, settings.objective)
    columns = [rows.labels, values.mean(axis=0)]
    if settings.is_classification:
        columns.append(model_files.vote(classes))
    numpy.savetxt(path, numpy.column_stack(columns), fmt="%f", delimiter=",")

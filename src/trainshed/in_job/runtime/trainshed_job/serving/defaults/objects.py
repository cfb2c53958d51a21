"""Arranges a body of JSON objects for a model that has a `predict` method, by the signs of what that model takes."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Sequence

from trainshed_job.serving import formats, json_tables
from trainshed_job.serving.bodies import Body
from trainshed_job.serving.messages import RefusalError

_TEXT_VECTORIZERS = ("CountVectorizer", "HashingVectorizer", "TfidfVectorizer")
# Arrays of scikit-learn's estimators whose last axis has an entry for each column.
_ARRAYS_BY_COLUMN = ("ranking_", "support_vectors_", "mean_", "scale_", "statistics_", "cluster_centers_", "coef_")


def arranged(body: Body, model: Any, names: Sequence[str]) -> Any:
    """The body with any named columns as the model takes them. `names` are those of the model's own columns.

    A model that gives no sign of taking a table may take objects, as a `DictVectorizer` does, and gets those.
    """
    input_names = _keras_inputs(model)
    first_step = _first_step(model)
    takes_texts = first_step in _TEXT_VECTORIZERS
    value = body.value(input_names or names)
    if not (names or input_names or takes_texts or _has_width(model) or json_tables.is_split(value)):
        return value
    table = body.table(input_names or names)
    if table is None:
        return value
    if input_names:
        return _for_keras(body.columns(table, input_names), model)
    if first_step == "DictVectorizer":
        return [dict(zip(table.names, row)) for row in table.by_name(table.names)]
    rows = body.rows(table, names)
    if takes_texts:
        if len(table.names) > 1:
            raise RefusalError(f"The model takes one column of texts, and the rows have {len(table.names)} columns.")
        return [text for row in rows for text in row]
    shape = _keras_shape(model)
    if len(shape) == 2 and shape[1] not in (None, len(rows[0])):  # Keras would fail deep inside its graph
        raise RefusalError(f"The model takes rows of {shape[1]} values, and these have {len(rows[0])}.")
    if names and hasattr(model, "feature_names_in_"):
        import pandas

        return pandas.DataFrame(rows, columns=names)  # in which each column has a type of its own
    return rows


def row_width(model: Any) -> int | None:
    """The number of columns that a model was fitted on, if it tells."""
    width = getattr(model, "n_features_in_", None)
    if width is None and type(model).__module__.startswith("sklearn."):
        width = _width_in_old_sklearn(model)
    return width if isinstance(width, int) else None


def _width_in_old_sklearn(model: Any) -> int | None:
    """`row_width` for scikit-learn before 0.24, where each kind of estimator shows it in its own way."""
    if hasattr(model, "steps"):
        return row_width(model.steps[0][1])
    if hasattr(model, "best_estimator_"):
        return row_width(model.best_estimator_)
    for attribute in _ARRAYS_BY_COLUMN:
        shape = getattr(getattr(model, attribute, None), "shape", ())
        if shape:
            return shape[-1]
    return getattr(model, "n_features_", None) if hasattr(model, "predict") else None


def _first_step(model: Any) -> str | None:
    """The name of the class that a pipeline starts with, if that is one of scikit-learn's own."""
    if type(model).__name__ != "Pipeline" or not getattr(model, "steps", None):
        return None
    first = type(model.steps[0][1])
    return first.__name__ if first.__module__.startswith("sklearn.") else None


def _keras_inputs(model: Any) -> list[str]:
    """The names of a Keras model's inputs, if it has several."""
    with suppress(Exception):  # most models have no such attributes, and some raise errors of their own
        if isinstance(model.input, dict):
            return list(model.input)
        if isinstance(model.input_shape, list):
            return [tensor.name for tensor in model.inputs]
    return []


def _for_keras(columns: dict[str, list[Any]], model: Any) -> dict[str, Any]:
    """An array for each input. One that takes a single value a row is usually declared with the shape (1,)."""
    tensors = model.input if isinstance(model.input, dict) else dict(zip(columns, model.inputs))
    arrays = {}
    for name, column in columns.items():
        array = formats.as_array(column)
        lacks_axis = array.ndim == 1 and len(tensors[name].shape) == 2
        arrays[name] = array.reshape(-1, 1) if lacks_axis else array
    return arrays


def _keras_shape(model: Any) -> tuple[int | None, ...]:
    """The shape of a Keras model's lone input. Empty for any other model."""
    with suppress(Exception):
        if isinstance(model.input_shape, tuple):
            return model.input_shape
    return ()


def _has_width(model: Any) -> bool:
    """Whether the model knows how long its rows are, as those of scikit-learn, LightGBM and Keras do."""
    has_attribute = hasattr(model, "n_features_in_") or hasattr(model, "num_feature")
    return bool(has_attribute or row_width(model) or _keras_shape(model))

"""Serves a model as SageMaker's XGBoost image does when it has no script."""

from __future__ import annotations

import json
import os
from typing import Any, Iterator

import xgboost

from trainshed_job.builtin_xgboost import bodies, content_types, image, model_files, selected_output
from trainshed_job.builtin_xgboost.errors import UserError, cause_of
from trainshed_job.builtin_xgboost.model_files import Model
from trainshed_job.builtin_xgboost.rows import Rows
from trainshed_job.serving import formats
from trainshed_job.serving.messages import JSON, Answer, RefusalError, Request, error_answer

_ANSWER_TYPES = (formats.CSV, JSON, formats.JSON_LINES)
_CSV_ANSWER = f"{formats.CSV}; charset=utf-8"


class AlgorithmServer:
    """A loaded model, with the public members of `Handlers`."""

    batches = False
    has_own_output = False

    def __init__(self, folder: str) -> None:
        self._is_batch = bool(os.environ.get("SAGEMAKER_BATCH"))
        self._default_accept = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT") or formats.CSV
        self._model = _load(folder)
        selection = os.environ.get("SAGEMAKER_INFERENCE_OUTPUT")
        try:
            self._image = image.current()
            self._selected = selected_output.parse(selection, self._model) if selection else []
        except UserError as error:
            raise RefusalError(str(error)) from None

    def describe_input(self) -> dict[str, Any]:
        """The columns that the model takes."""
        return {"columns": [], "width": self._model.width, "has_handler": False}

    def answer(self, group: list[Request]) -> Iterator[Answer]:
        """One answer for each request, in order."""
        for request in group:
            try:
                yield self._answer(request)
            except Exception as error:
                yield error_answer(error)

    def _answer(self, request: Request) -> Answer:
        if request.path != "/invocations":
            raise RefusalError("TensorFlow Serving's calls are for SavedModels. Use POST /invocations.", 404)
        if not request.body:
            return Answer(b"", _CSV_ANSWER, 204)
        kind = self._answer_type(request.accept)
        try:
            rows = bodies.read(request.body, request.content_type)
        except UserError as error:
            raise RefusalError(str(error), 415) from None
        rows = self._fitted(rows, content_types.format_of(request.content_type))
        try:
            predictions = self._model.predict(rows.dmatrix())
        except xgboost.core.XGBoostError as error:
            raise RefusalError(f"The model cannot take this input: {cause_of(error)}") from None
        return self._encoded(predictions, kind)

    def _answer_type(self, accept: str) -> str:
        """The type to answer in: the first entry of an Accept header that can be given."""
        if self._image.answers_on_one_line and not self._selected:
            return formats.CSV
        for kind in map(formats.media_type, accept.split(",")):
            wanted = formats.media_type(self._default_accept) if kind in ("", "*/*") else kind
            if wanted in _ANSWER_TYPES:
                return wanted
        shown = accept or self._default_accept
        raise RefusalError(f'None of the accepted types, "{shown}", is one of {", ".join(_ANSWER_TYPES)}.', 406)

    def _fitted(self, rows: Rows, data_format: str) -> Rows:
        """The rows with as many features as the model has."""
        model = self._model
        # A model that was trained on libsvm has taken the indexes as they were, so shifting them would be wrong.
        if data_format == content_types.LIBSVM and self._image.shifts_libsvm_indexes:
            rows = rows if model.data_format == content_types.LIBSVM else bodies.counted_from_zero(rows)
        # Such a model has one feature too many if its data counted from 1, which is why the image lets one be absent.
        may_lack_one = model.data_format in (content_types.LIBSVM, None)
        is_allowed = rows.width == model.width or (may_lack_one and rows.width == model.width - 1)
        if not (is_allowed or data_format == content_types.LIBSVM or (rows.is_sparse and rows.width < model.width)):
            raise RefusalError(f"The model takes rows of {model.width} values, and these have {rows.width}.")
        return rows.with_width(model.width)

    def _encoded(self, predictions: Any, kind: str) -> Answer:
        """The answer with these predictions, in the form of this image."""
        values = predictions.tolist()
        if self._selected:
            entries = selected_output.select(self._selected, predictions, self._model)
            if kind == formats.CSV:
                text = "\n".join(map(selected_output.as_csv, entries)) + ("\n" if self._is_batch else "")
                return Answer(text.encode(), _CSV_ANSWER)
        elif self._is_batch:
            return Answer("".join(f"{value}\n" for value in values).encode(), kind)
        elif self._image.answers_on_one_line:
            return Answer(",".join(map(str, values)).encode(), _CSV_ANSWER)
        elif kind == formats.CSV:
            return formats.encode(values, kind)
        else:
            entries = [{"score": value} for value in values]
        if kind == JSON:
            return Answer(json.dumps({"predictions": entries}).encode())
        return formats.encode(entries, kind)


def _load(folder: str) -> Model:
    """The model in a folder, each of whose files is one Booster."""
    names = [name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    names = [name for name in names if os.path.isfile(f"{folder}/{name}")]
    if not names:
        raise RefusalError(
            f"The model holds no file. The XGBoost algorithm needs one, such as {model_files.MODEL_NAME}."
        )
    if os.environ.get("SAGEMAKER_INFERENCE_ENSEMBLE", "true") != "true":
        names = names[:1]
    return Model([_booster(folder, name) for name in names])


def _booster(folder: str, name: str) -> xgboost.Booster:
    try:
        model = model_files.load(f"{folder}/{name}")
        return model if isinstance(model, xgboost.Booster) else model.get_booster()
    except Exception as error:  # a pickle may raise anything
        raise RefusalError(
            f"With no script, each file of the model must be a Booster that XGBoost {xgboost.__version__} can load,"
            f" and {name} is not: {cause_of(error)}"
        ) from None

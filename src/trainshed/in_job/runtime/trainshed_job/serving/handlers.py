"""SageMaker's Python handlers: `model_fn`, then `input_fn`, `predict_fn` and `output_fn`, or `transform_fn`."""

from __future__ import annotations

import inspect
import json
import os
from contextlib import suppress
from types import ModuleType
from typing import Any, Callable, Iterator

from trainshed_job.serving import defaults, formats, rowwise
from trainshed_job.serving.defaults.base import as_rows, column_names
from trainshed_job.serving.messages import JSON, Answer, RefusalError, Request, failed

_STAGES = ("input_fn", "predict_fn", "output_fn")


class Context:
    """What a handler gets if it declares one more parameter."""

    def __init__(self, model_dir: str) -> None:
        self.system_properties = {"model_dir": model_dir, "gpu_id": 0 if os.environ.get("SM_NUM_GPUS") != "0" else None}
        self.model_name = "model"
        self.request_content_type = self.accept_header = self.custom_attributes = ""

    def get_request_header(self, _: int, name: str) -> str | None:
        headers = {"content-type": self.request_content_type, "accept": self.accept_header}
        return {**headers, "x-amzn-sagemaker-custom-attributes": self.custom_attributes}.get(name.lower()) or None


class Handlers:
    def __init__(self, folder: str, framework: str | None, module: ModuleType | None) -> None:
        self._module = module
        self._context = Context(folder)
        self._transform = self._own("transform_fn", 4)
        self._input, self._predict, self._output = (self._own(name, 2) for name in _STAGES)
        if self._transform and (others := [name for name in _STAGES if hasattr(module, name)]):
            raise RefusalError(f"transform_fn takes the place of {' and '.join(others)}. Define one or the other.")
        self.has_own_output = bool(self._transform or self._output)
        self._defaults = defaults.of(framework)
        (self._own("pre_model_fn", 1) or str)(folder)
        self._model = (self._own("model_fn", 1) or self._defaults.load)(folder)
        if framework is None:
            self._defaults = defaults.for_model(self._model)
        if warm_up := self._own("model_warmup_fn", 2):
            warm_up(folder, self._model)
        self._default_accept = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT", JSON)
        self.batches = not (self.has_own_output or self._input or self._predict) and rowwise.is_rowwise(self._model)

    def describe_input(self) -> dict[str, Any]:
        """What `predict` may rely on as it reads a table."""
        names = column_names(self._model)
        width = len(names) or getattr(self._model, "n_features_in_", None)
        # The default `input_fn` gives a `predict_fn` bare rows, of which it may make the model's columns itself.
        has_handler = bool(self._transform or self._input or self._predict)
        return {"columns": names, "width": width if isinstance(width, int) else None, "has_handler": has_handler}

    def answer(self, group: list[Request]) -> Iterator[Answer]:
        predictions = self._together(group) if self.batches and len(group) > 1 else {}
        for index, request in enumerate(group):
            try:
                yield self._answer(request, predictions.get(index))
            except (Exception, SystemExit) as error:
                yield failed(error)

    def _together(self, group: list[Request]) -> dict[int, Any]:
        model, inputs = self._model, {}
        for index, request in enumerate(group):
            with suppress(Exception):  # it is met again when the request goes alone
                inputs[index] = as_rows(self._read(request), getattr(model, "n_features_in_", None))
        return rowwise.together(inputs, lambda rows: self._defaults.predict(rows, model))

    def _answer(self, request: Request, prediction: Any) -> Answer:
        """`prediction` is None unless a batch has given it."""
        if request.path != "/invocations":
            raise RefusalError("TensorFlow Serving's calls are for SavedModels. Use POST /invocations.", 404)
        context, model = self._context, self._model
        accept = self._default_accept if request.accept in ("", "*/*") else request.accept
        context.request_content_type, context.accept_header = request.content_type, accept
        context.custom_attributes = request.attributes
        if self._transform:
            return as_answer(self._transform(model, *_for_handler(request), accept), accept)
        kind = None if self._output else formats.chosen(accept)
        if prediction is None:
            prediction = (self._predict or self._defaults.predict_or_refuse)(self._read(request), model)
        if self._output:
            return as_answer(self._output(prediction, accept), accept)
        return formats.encode(prediction, kind or JSON)

    def _read(self, request: Request) -> Any:
        if self._input:
            return self._input(*_for_handler(request))
        return self._defaults.read(request.body, request.content_type, self._model)

    def _own(self, name: str, count: int) -> Callable[..., Any] | None:
        function = getattr(self._module, name, None)
        if function is None:
            return None
        extra = list(inspect.signature(function).parameters.values())[count:]
        takes_context = extra and (extra[0].name == "context" or extra[0].default is extra[0].empty)
        if takes_context and extra[0].kind is extra[0].POSITIONAL_OR_KEYWORD:
            return lambda *args: function(*args, self._context)
        return function


def _for_handler(request: Request) -> tuple[str | bytes, str]:
    kind = formats.media_type(request.content_type)
    if kind == JSON:
        return formats.text_of(request.body), kind
    if kind == formats.CSV:
        return formats.clean_csv(formats.text_of(request.body)), kind
    return request.body, request.content_type


def as_answer(result: Any, accept: str) -> Answer:
    """A body, a body with its type, or a response of Flask's or of SageMaker's containers."""
    body, kind, status = result, accept.partition(",")[0], 200
    if isinstance(result, tuple) and len(result) == 2:
        body, kind = result
    elif hasattr(result, "status_code"):
        body = result.get_data() if hasattr(result, "get_data") else result.response
        kind, status = result.mimetype, result.status_code
    if not isinstance(body, (str, bytes, bytearray)):
        body = json.dumps(body, default=formats.plain)
    kind = str(kind or JSON)
    if not (kind.isascii() and kind.isprintable()):
        raise ValueError(f"{kind!r} cannot be a content type")
    return Answer(body.encode() if isinstance(body, str) else bytes(body), kind.strip(), status)

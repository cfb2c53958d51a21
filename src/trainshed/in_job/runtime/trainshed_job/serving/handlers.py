"""SageMaker's Python handlers: `model_fn`, then `input_fn`, `predict_fn` and `output_fn`, or `transform_fn`."""

from __future__ import annotations

import inspect
import json
import os
from contextlib import suppress
from types import ModuleType
from typing import Any, Callable, Iterator

from trainshed_job.serving import defaults, formats, rowwise
from trainshed_job.serving.bodies import Body, SeparateInputs
from trainshed_job.serving.defaults.base import as_rows
from trainshed_job.serving.defaults.objects import row_width
from trainshed_job.serving.messages import JSON, Answer, RefusalError, Request, error_answer

_STAGES = ("input_fn", "predict_fn", "output_fn")
_STATUSES = range(100, 600)
HANDLER_NAMES = ("model_fn", "transform_fn", *_STAGES)


class Context:
    """What a handler gets if it declares one more parameter: a part of the context of SageMaker's model server."""

    def __init__(self, model_dir: str) -> None:
        gpu_id = None if os.environ.get("SM_NUM_GPUS") == "0" else 0  # a worker sees only its own GPUs
        self.system_properties = {"model_dir": model_dir, "gpu_id": gpu_id, "batch_size": 1}
        self.model_name = "model"
        self.request_content_type = self.accept_header = self.custom_attributes = ""

    def get_request_header(self, _: int, name: str) -> str | None:
        """A header of the current request, or None. The first argument is the request's index in a batch."""
        headers = {
            "content-type": self.request_content_type,
            "accept": self.accept_header,
            "x-amzn-sagemaker-custom-attributes": self.custom_attributes,
        }
        return headers.get(name.lower()) or None


class Handlers:
    """A loaded model, served through the handlers in `module`, with the framework's defaults for any that it lacks."""

    def __init__(self, folder: str, framework: str | None, module: ModuleType | None) -> None:
        self._module = module
        self._context = Context(folder)
        self._transform = self._user_handler("transform_fn", 4)
        self._input = self._user_handler("input_fn", 2)
        self._predict = self._user_handler("predict_fn", 2)
        self._output = self._user_handler("output_fn", 2)
        stages = [name for name in _STAGES if hasattr(module, name)]
        if self._transform and stages:
            raise RefusalError(f"transform_fn takes the place of {' and '.join(stages)}. Define one or the other.")
        self.has_own_output = bool(self._transform or self._output)

        self._defaults = defaults.for_framework(framework)
        prepare = self._user_handler("pre_model_fn", 1)
        if prepare:
            prepare(folder)
        load = self._user_handler("model_fn", 1)
        self._model = load(self._defaults.model_folder(folder)) if load else self._defaults.load(folder)
        if framework is None:
            self._defaults = defaults.for_model(self._model)
        warm_up = self._user_handler("model_warmup_fn", 2)
        if warm_up:
            warm_up(folder, self._model)

        self._default_accept = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT", self._defaults.default_accept)
        has_own_stage = self.has_own_output or self._input or self._predict
        self.batches = not has_own_stage and rowwise.is_rowwise(self._model)

    def describe_input(self) -> dict[str, Any]:
        """What `trainshed predict` may rely on as it reads a table: the columns, and whether there is a handler."""
        names = self._defaults.columns(self._model)
        # The default `input_fn` gives a `predict_fn` bare rows, of which it may make the model's columns itself.
        has_handler = bool(self._transform or self._input or self._predict)
        return {
            "columns": names,
            "width": len(names) or row_width(self._model),
            "has_handler": has_handler,
            "expects_header": self._defaults.expects_header and not (self._transform or self._input),
        }

    def answer(self, group: list[Request]) -> Iterator[Answer]:
        """One answer for each request, in order. Requests are predicted as one batch where the model allows that."""
        bodies = [Body(each.body, each.content_type, has_own_predict=bool(self._predict)) for each in group]
        predictions = self._predict_batch(bodies) if self.batches and len(group) > 1 else {}
        for index, request in enumerate(group):
            try:
                yield self._answer(request, bodies[index], predictions.get(index))
            except (Exception, SystemExit) as error:
                yield error_answer(error, self._defaults.error_status)

    def _predict_batch(self, bodies: list[Body]) -> dict[int, Any]:
        """The predictions of the requests that can run as one batch, by their indexes in the group."""
        model = self._model
        inputs = {}
        for index, body in enumerate(bodies):
            with suppress(Exception):  # it is met again when the request goes alone
                inputs[index] = as_rows(self._defaults.read(body, model), row_width(model))
        return rowwise.predict_batches(inputs, lambda rows: self._defaults.predict(rows, model))

    def _answer(self, request: Request, body: Body, prediction: Any) -> Answer:
        """Take one request through the handlers. `prediction` is None unless a batch has given it."""
        if request.path != "/invocations":
            raise RefusalError("TensorFlow Serving's calls are for SavedModels. Use POST /invocations.", 404)
        model = self._model
        accept = self._default_accept if request.accept in ("", "*/*") else request.accept
        context = self._context
        context.request_content_type = request.content_type
        context.accept_header = accept
        context.custom_attributes = request.attributes
        if self._transform:
            return as_answer(self._transform(model, *_for_handler(request), accept), accept)
        kind = accept if self._output else self._defaults.answer_type(accept)  # it may refuse, so before the work
        if prediction is None:
            predict = self._predict or self._defaults.predict_or_refuse
            data = self._input(*_for_handler(request)) if self._input else self._defaults.read(body, model)
            if isinstance(data, SeparateInputs):
                prediction = [predict(each, model) for each in data.inputs]
            else:
                prediction = predict(data, model)
        if self._output:
            answer = as_answer(self._output(prediction, accept), accept)
        else:
            answer = self._defaults.write(prediction, kind, body)
        return answer._replace(notes=body.notes) if body.notes else answer

    def _user_handler(self, name: str, count: int) -> Callable[..., Any] | None:
        """The user's handler of this name, to be called with `count` arguments, or None.

        If it declares one more, it is given the context too.
        """
        function = getattr(self._module, name, None)
        if function is None:
            return None
        extra = list(inspect.signature(function).parameters.values())[count:]
        if not extra:
            return function
        parameter = extra[0]
        takes_context = parameter.name == "context" or parameter.default is parameter.empty
        if takes_context and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            return lambda *args: function(*args, self._context)
        return function


def _for_handler(request: Request) -> tuple[str | bytes, str]:
    """The body and content type that a handler gets: text for JSON and CSV, and otherwise bytes."""
    kind = formats.media_type(request.content_type)
    if kind == JSON:
        return formats.text_of(request.body, request.content_type), kind
    if kind == formats.CSV:
        return formats.clean_csv(formats.text_of(request.body, request.content_type)), kind
    return request.body, request.content_type


def as_answer(result: Any, accept: str) -> Answer:
    """An answer from what a handler returned: a body, a body with its type, or a response of Flask's or SageMaker's."""
    body = result
    kind = accept.partition(",")[0]
    status = 200
    if isinstance(result, tuple) and len(result) == 2:
        body, kind = result
    elif hasattr(result, "status_code"):
        body = result.get_data() if hasattr(result, "get_data") else result.response
        kind = result.mimetype
        status = result.status_code
    if not isinstance(body, (str, bytes, bytearray)):
        body = json.dumps(body, default=formats.to_lists)
    if status not in _STATUSES:
        raise ValueError(f"{status!r} cannot be the status of an answer")
    kind = str(kind or JSON)
    if not (kind.isascii() and kind.isprintable()):
        raise ValueError(f"{kind!r} cannot be a content type")
    return Answer(body.encode() if isinstance(body, str) else bytes(body), kind.strip(), int(status))

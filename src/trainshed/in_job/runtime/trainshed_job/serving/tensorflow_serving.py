"""Serves SavedModels as SageMaker's container around TensorFlow Serving does: /invocations, and `inference.py`."""

from __future__ import annotations

import io
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import ModuleType
from typing import Any, Callable, Iterator, Mapping, NamedTuple

from trainshed_job.serving import formats, saved_models, signatures
from trainshed_job.serving.bodies import Body
from trainshed_job.serving.default_calls import default_call
from trainshed_job.serving.handlers import as_answer
from trainshed_job.serving.messages import JSON, Answer, RefusalError, Request, error_answer
from trainshed_job.serving.saved_models import SavedModels, Version
from trainshed_job.serving.signatures import Call, Tensors


class Context(NamedTuple):
    """The `context` that the container gives to `handler`, `input_handler` and `output_handler`."""

    model_name: str
    model_version: str | None
    method: str
    rest_uri: str | None
    grpc_port: None
    channel: None
    custom_attributes: str | None
    request_content_type: str
    accept_header: str
    content_length: int


class _PendingCall(NamedTuple):
    """A request that has been read, and whose call has yet to run."""

    call: Call
    finish: Callable[[Tensors | None], Answer]  # given the outputs, if a batch has made them


class TensorFlowServing:
    """The loaded SavedModels, served through the handlers in `module` if there is one."""

    def __init__(self, folder: str, found: Mapping[str, Mapping[str, str]], module: ModuleType | None) -> None:
        self._handler = getattr(module, "handler", None)
        self._input_handler = getattr(module, "input_handler", None)
        self._output_handler = getattr(module, "output_handler", None)
        if module and not (self._handler or (self._input_handler and self._output_handler)):
            raise RefusalError("The handlers need handler, or both input_handler and output_handler, or model_fn.")
        self.batches = not self._handler
        self.has_own_output = bool(module)
        self._models = SavedModels(folder, found)
        self._own_address = _serve_rest(self._models) if self._handler else None

    def describe_input(self) -> dict[str, Any]:
        """What `trainshed predict` may rely on as it reads a table. A signature names no columns."""
        return {"has_handler": self.has_own_output}

    def answer(self, group: list[Request]) -> Iterator[Answer]:
        """One answer for each request, in order. Calls that fit together run as one batch."""
        begun = [_guarded(self._begin, request) for request in group] if self.batches else []
        calls = {index: step.call for index, step in enumerate(begun) if isinstance(step, _PendingCall)}
        outputs = signatures.run_batches(calls)
        for index, request in enumerate(group):
            step = begun[index] if begun else _guarded(self._begin, request)
            yield _guarded(step.finish, outputs.get(index)) if isinstance(step, _PendingCall) else step

    def _begin(self, request: Request) -> _PendingCall | Answer:
        """Read a request as far as its call. One that needs no call, or that `handler` takes, is answered at once."""
        if request.path != "/invocations":
            found = self._models.rest(request.method, request.path, request.body, request.content_type)
            if isinstance(found, Call):
                return _PendingCall(found, lambda outputs: saved_models.prediction_answer(found, outputs))
            return found
        attributes = {}
        for pair in request.attributes.split(","):
            name, _, value = pair.strip().partition("=")
            attributes[name] = value
        version = self._models.find(attributes.get("tfs-model-name"), attributes.get("tfs-model-version"))
        method = attributes.get("tfs-method", "predict")
        if method != "predict":
            raise RefusalError(f"Of TensorFlow Serving's methods only predict is supported, not {method}.")
        if self.has_own_output:
            return self._through_handlers(request, version, attributes.get("tfs-model-version"))
        kind = formats.answer_type(request.accept)
        body = Body(request.body, request.content_type or JSON)
        call = default_call(body, version)

        def finish(outputs: Tensors | None) -> Answer:
            outputs = call.signature.run(call.tensors) if outputs is None else outputs
            if kind == JSON:
                answer = saved_models.prediction_answer(call, outputs)
            elif kind == formats.NPY and len(outputs) == 1:
                answer = formats.encode(next(iter(outputs.values())), kind)
            else:
                answer = formats.encode(signatures.as_rows(outputs), kind)
            return answer._replace(notes=body.notes)

        return _PendingCall(call, finish)

    def _through_handlers(self, request: Request, version: Version, number: str | None) -> _PendingCall | Answer:
        """`_begin` with the user's handlers. `number` is the version that the request named, if it named one."""
        uri = self._own_address and f"{self._own_address}/v1/models/{version.name}/versions/{version.number}:predict"
        accept = JSON if request.accept in ("", "*/*") else request.accept
        content_type = request.content_type or JSON
        body = request.body
        kind = formats.media_type(content_type)
        if kind in (JSON, formats.CSV):  # the handlers get these as plain UTF-8
            text = formats.text_of(body, content_type)
            body = (formats.clean_csv(text) if kind == formats.CSV else text).encode()
            content_type = kind
        context = Context(
            model_name=version.name,
            model_version=number,
            method="predict",
            rest_uri=uri,
            grpc_port=None,
            channel=None,
            custom_attributes=request.attributes or None,
            request_content_type=content_type,
            accept_header=accept,
            content_length=len(body),
        )
        if self._handler:
            return as_answer(self._handler(io.BytesIO(body), context), accept)
        assert self._input_handler
        sent = self._input_handler(io.BytesIO(body), context)
        call = version.call(saved_models.parse(sent.encode() if isinstance(sent, str) else sent, JSON))

        def finish(outputs: Tensors | None) -> Answer:
            assert self._output_handler
            response = _as_response(saved_models.prediction_answer(call, outputs))
            return as_answer(self._output_handler(response, context), accept)

        return _PendingCall(call, finish)


def _guarded(action: Callable[..., Any], *args: Any) -> Any:
    """The action's result, or the answer for its error."""
    try:
        return action(*args)
    except (Exception, SystemExit) as error:
        return error_answer(error)


def _as_response(answer: Answer) -> Any:
    """An answer as the `requests.Response` that an `output_handler` expects."""
    import requests

    response = requests.Response()
    response.status_code = answer.status
    response.raw = io.BytesIO(answer.body)
    response.encoding = "utf-8"
    response.headers["Content-Type"] = answer.content_type
    return response


def _serve_rest(models: SavedModels) -> str:
    """Serve the REST calls on loopback, under a secret path, and return that address.

    A `handler` posts to `context.rest_uri` itself.
    """
    secret = f"/{os.urandom(16).hex()}"
    os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"

    def answer(method: str, path: str, body: bytes) -> Answer:
        found = models.rest(method, path, body, JSON)
        return saved_models.prediction_answer(found) if isinstance(found, Call) else found

    class Rest(BaseHTTPRequestHandler):
        """Passes the requests under the secret path to the models, and refuses all others."""

        def do_POST(self) -> None:
            result = Answer(json.dumps({"error": "Use context.rest_uri."}).encode(), JSON, 404)
            if self.path.startswith(secret):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                result = _guarded(answer, self.command, self.path[len(secret) :], body)
            self.send_response_only(result.status)
            self.send_header("Content-Type", result.content_type)
            self.end_headers()
            self.wfile.write(result.body)

        do_GET = do_POST  # noqa: N815

    server = ThreadingHTTPServer(("127.0.0.1", 0), Rest)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}{secret}"

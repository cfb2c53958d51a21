"""SageMaker's container around TensorFlow Serving: /invocations, and the handlers of `inference.py`."""

from __future__ import annotations

import io
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import ModuleType
from typing import Any, Callable, Iterator, Mapping, NamedTuple

from trainshed_job.serving import formats, saved_models, signatures
from trainshed_job.serving.handlers import as_answer
from trainshed_job.serving.messages import JSON, Answer, RefusalError, Request, failed
from trainshed_job.serving.saved_models import SavedModels, Version
from trainshed_job.serving.signatures import Call, Tensors


class Context(NamedTuple):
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


class _Begun(NamedTuple):
    call: Call
    finish: Callable[[Tensors | None], Answer]  # given the outputs, if a batch has made them


class TensorFlowServing:
    def __init__(self, folder: str, found: Mapping[str, Mapping[str, str]], module: ModuleType | None) -> None:
        self._whole, self._before, self._after = (
            getattr(module, name, None) for name in ("handler", "input_handler", "output_handler")
        )
        if module and not (self._whole or (self._before and self._after)):
            raise RefusalError("The handlers need handler, or both input_handler and output_handler, or model_fn.")
        self.batches, self.has_own_output = not self._whole, bool(module)
        self._models = SavedModels(folder, found)
        self._own_address = _serve_rest(self._models) if self._whole else None

    def describe_input(self) -> dict[str, Any]:
        """What `predict` may rely on as it reads a table. A signature names no columns."""
        return {"has_handler": self.has_own_output}

    def answer(self, group: list[Request]) -> Iterator[Answer]:
        begun = [_guarded(self._begin, request) for request in group] if self.batches else []
        outputs = signatures.run_batches({i: step.call for i, step in enumerate(begun) if isinstance(step, _Begun)})
        for index, request in enumerate(group):
            step = begun[index] if begun else _guarded(self._begin, request)
            yield _guarded(step.finish, outputs.get(index)) if isinstance(step, _Begun) else step

    def _begin(self, request: Request) -> _Begun | Answer:
        if request.path != "/invocations":
            found = self._models.rest(request.method, request.path, request.body)
            return (
                _Begun(found, lambda outputs: saved_models.predicted(found, outputs))
                if isinstance(found, Call)
                else found
            )
        chosen = dict(pair.strip().partition("=")[::2] for pair in request.attributes.split(","))
        version = self._models.find(chosen.get("tfs-model-name"), chosen.get("tfs-model-version"))
        if (method := chosen.get("tfs-method", "predict")) != "predict":
            raise RefusalError(f"Of TensorFlow Serving's methods only predict is supported, not {method}.")
        if self.has_own_output:
            return self._through_handlers(request, version, chosen.get("tfs-model-version"))
        kind, call = formats.chosen(request.accept), _call(request, version)

        def finish(outputs: Tensors | None) -> Answer:
            outputs = call.signature.run(call.tensors) if outputs is None else outputs
            if kind == JSON:
                return saved_models.predicted(call, outputs)
            is_whole = kind == formats.NPY and len(outputs) == 1
            return formats.encode(next(iter(outputs.values())) if is_whole else signatures.as_rows(outputs), kind)

        return _Begun(call, finish)

    def _through_handlers(self, request: Request, version: Version, number: str | None) -> _Begun | Answer:
        uri = self._own_address and f"{self._own_address}/v1/models/{version.name}/versions/{version.number}:predict"
        accept, body = JSON if request.accept in ("", "*/*") else request.accept, request.body
        if formats.media_type(content_type := request.content_type or JSON) in (JSON, formats.CSV):
            content_type, text = formats.media_type(content_type), formats.text_of(body)
            body = (formats.clean_csv(text) if content_type == formats.CSV else text).encode()
        routing = version.name, number, "predict", uri, None, None
        context = Context(*routing, request.attributes or None, content_type, accept, len(body))
        if self._whole:
            return as_answer(self._whole(io.BytesIO(body), context), accept)
        assert self._before
        sent = self._before(io.BytesIO(body), context)
        call = version.call(saved_models.parse(sent.encode() if isinstance(sent, str) else sent))

        def finish(outputs: Tensors | None) -> Answer:
            assert self._after
            return as_answer(self._after(_as_response(saved_models.predicted(call, outputs)), context), accept)

        return _Begun(call, finish)


def _guarded(action: Callable[..., Any], *args: Any) -> Any:
    try:
        return action(*args)
    except (Exception, SystemExit) as error:
        return failed(error)


def _call(request: Request, version: Version) -> Call:
    kind = formats.media_type(request.content_type or JSON)
    if kind == JSON:
        value = saved_models.parse(request.body)
        if isinstance(value, dict) and value.keys() & {"instances", "inputs", "examples"}:
            return version.call(value)
        is_list = isinstance(value, list) and value and isinstance(value[0], list)
        return version.call({"instances": value if is_list else [value]})
    if kind == formats.JSON_LINES:
        rows = formats.json_lines(formats.text_of(request.body), object_hook=signatures.from_base64)
    else:
        rows = formats.decode(request.body, request.content_type)
    specs = list(version.signature().inputs.values())
    if kind == formats.CSV and specs:
        rows = rows if specs[0].dtype.name == "string" else formats.numbers(rows)
        rows = [value for (value,) in rows] if specs[0].shape.rank == 1 and len(rows[0]) == 1 else rows
    return version.call({"instances": rows})


def _as_response(answer: Answer) -> Any:
    import requests

    response = requests.Response()
    response.status_code, response.raw, response.encoding = answer.status, io.BytesIO(answer.body), "utf-8"
    response.headers["Content-Type"] = answer.content_type
    return response


def _serve_rest(models: SavedModels) -> str:
    """A `handler` posts to `context.rest_uri` itself. This answers it on loopback, under a secret path."""
    secret = f"/{os.urandom(16).hex()}"
    os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"

    def answer(method: str, path: str, body: bytes) -> Answer:
        found = models.rest(method, path, body)
        return saved_models.predicted(found) if isinstance(found, Call) else found

    class Rest(BaseHTTPRequestHandler):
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

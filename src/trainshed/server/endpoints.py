"""The processes behind the endpoints. They end with the server, and are started again with it."""

import json
import os
import secrets
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import urllib3
from starlette.responses import Response

from trainshed.parts import processes
from trainshed.parts.listening import listen
from trainshed.parts.store import log
from trainshed.server import documents
from trainshed.server.refusals import ApiError, Document, invalid, unsupported
from trainshed.vocabulary.events import Output
from trainshed.vocabulary.failure import MAX_REASON_LENGTH

HOST = "local"  # in the name of an endpoint's log stream

_PASSED_ON = ("content-type", "accept", "x-amzn-sagemaker-custom-attributes")
_REFUSED = {
    "x-amzn-sagemaker-target-model": "TargetModel",
    "x-amzn-sagemaker-inference-component": "InferenceComponentName",
}


def log_of(name: str) -> Path:
    return documents.path_of("endpoint", name).with_suffix(".log")


class _Process:
    """It is told on stdin what to serve, and ends when that closes. On stdout it says "ready", or why it cannot be."""

    def __init__(self, name: str, deployment: Document) -> None:
        self.name = name
        self.deployment = deployment
        self.token = secrets.token_urlsafe(24)
        (its_stdin, lifeline), (verdict, its_stdout), (output, its_stderr) = os.pipe(), os.pipe(), os.pipe()
        self._lifeline, self.verdict, self._output = open(lifeline, "wb"), open(verdict), open(output, errors="replace")  # noqa: SIM115
        with listen("127.0.0.1", 0) as listener:
            self.pool = urllib3.HTTPConnectionPool("127.0.0.1", listener.getsockname()[1], maxsize=64, retries=False)
            stdio, socket = (its_stdin, its_stdout, its_stderr), listener.fileno()
            self.wait = processes.launch("trainshed.server.endpoint_process", [str(socket)], stdio, keep=[socket])
        for descriptor in stdio:
            os.close(descriptor)
        log_of(name).touch()
        threading.Thread(target=self._keep_log, daemon=True).start()
        self._lifeline.write(json.dumps(deployment | {"Token": self.token}).encode() + b"\n")
        self._lifeline.flush()

    def end(self) -> None:
        """It still answers what it has been asked."""
        self._lifeline.close()

    def _keep_log(self) -> None:
        with self._output:
            while line := self._output.readline(1 << 16):
                with suppress(OSError):
                    if (path := log_of(self.name)).exists():
                        log.append(path, [Output(time.time(), HOST, None, line)])


class Endpoints:
    def __init__(self) -> None:
        self._starting: dict[str, _Process] = {}
        self._serving: dict[str, _Process] = {}
        with documents.changing:
            for endpoint in documents.every("endpoint"):
                if endpoint["EndpointStatus"] != "Failed":
                    _note(endpoint["EndpointName"], {"EndpointStatus": "Creating"})
                    kept = {key: endpoint[key] for key in ("EndpointConfigName", "ProductionVariants", "Container")}
                    self.start(endpoint["EndpointName"], kept)

    def start(self, name: str, deployment: Document) -> None:
        """One that serves under this name goes on until the new one is ready. The caller holds `documents.changing`."""
        process = self._starting[name.lower()] = _Process(name.lower(), deployment)
        threading.Thread(target=self._attend, args=[process], daemon=True).start()

    def end(self, name: str) -> None:
        for table in (self._starting, self._serving):
            if process := table.pop(name.lower(), None):
                process.end()

    def close(self) -> None:
        with documents.changing:
            running = [*self._starting.values(), *self._serving.values()]
            for process in running:
                self.end(process.name)
        for process in running:
            process.wait()

    def invoke(self, name: str, headers: Mapping[str, str], body: bytes) -> Response:
        for header in _REFUSED.keys() & headers.keys():
            raise unsupported(_REFUSED[header])
        if not (process := self._serving.get(name.lower())):
            if name.lower() in self._starting:
                raise ApiError("ServiceUnavailable", f"Endpoint {name} is still starting.", 503)
            raise ApiError("ValidationError", f"Endpoint {name} not found, or not in service.")
        variant = process.deployment["ProductionVariants"][0]["VariantName"]
        if headers.get("x-amzn-sagemaker-target-variant", variant) != variant:
            raise invalid(f"The only variant of {name} is {variant}.")
        sent = {key: headers[key] for key in _PASSED_ON if key in headers} | {
            "authorization": f"Bearer {process.token}"
        }
        try:
            answer = process.pool.request("POST", "/invocations", body=body, headers=sent)
        except urllib3.exceptions.HTTPError:
            raise ApiError("ServiceUnavailable", f"Endpoint {name} has not answered.", 503) from None
        if answer.status != 200:
            raise _model_error(answer.status, answer.data.decode(errors="replace"))
        kept = {key: answer.headers[key] for key in _PASSED_ON if key in answer.headers}
        return Response(answer.data, headers=kept | {"x-amzn-invoked-production-variant": variant})

    def _attend(self, process: _Process) -> None:
        name = process.name
        with process.verdict:
            verdict = process.verdict.readline().strip()
            with documents.changing:
                if verdict == "ready" and self._starting.get(name) is process:
                    self._put_in_service(self._starting.pop(name))
            verdict = (verdict if verdict != "ready" else "") + process.verdict.read()
        reason = (verdict.strip() or f"The model server ended with status {process.wait()}")[:MAX_REASON_LENGTH]
        process.wait()
        with documents.changing:
            process.end()
            for table in (self._starting, self._serving):
                if table.get(name) is process:
                    del table[name]
                    status = "InService" if name in self._serving else "Failed"  # a failed update is rolled back
                    _note(name, {"EndpointStatus": status, "FailureReason": reason})

    def _put_in_service(self, process: _Process) -> None:
        former, self._serving[process.name] = self._serving.get(process.name), process
        if former:
            former.end()
        _note(process.name, process.deployment | {"EndpointStatus": "InService", "FailureReason": None})


def _note(name: str, changes: Document) -> None:
    path = documents.path_of("endpoint", name)
    documents.write(path, documents.read(path) | changes | {"LastModifiedTime": time.time()})


def _model_error(status: int, text: str) -> ApiError:
    side, text = "client" if status < 500 else "server", text[:2048]
    message = f'Received {side} error ({status}) from primary with message "{text}".'
    return ApiError("ModelError", message, 424, OriginalStatusCode=status, OriginalMessage=text)

"""The endpoint's routes, as plain ASGI: a framework's routing would take longer than a small model."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from trainshed.inference.chain import Chain
from trainshed.inference.failure_log import FailureLog
from trainshed.inference.metrics import Metrics
from trainshed.inference.worker import (
    ATTRIBUTES,
    EXECUTION_PARAMETERS,
    FAILED_CONTAINER,
    JSON,
    OTHER_HEADERS,
    Answer,
    Request,
)
from trainshed.system import paths
from trainshed.system.http.access import IS_OWN_USER, is_bearer_of, is_loopback_origin
from trainshed.system.http.bodies import Bodies, BodyRefusedError, ClientLeftError, while_client_waits
from trainshed.system.http.connections import IS_REFUSED
from trainshed.system.http.direct import Head, Respond

SAGEMAKERS_BODY_BYTES = 6 * 1024 * 1024

_FIRST_ERROR = 400
_CLIENT_LEFT = 499  # only counted and logged, never sent; nginx's number for it
_ATTRIBUTES = ATTRIBUTES.encode()
_OTHERS = {name.encode(): name for name in OTHER_HEADERS}
_SAGEMAKERS_PATH = re.compile(r"/endpoints/[^/]+/invocations")  # as AWS's clients call an endpoint


class Rules(NamedTuple):
    """Who may ask an endpoint, and how much."""

    token: str | None = None  # without one, only this process's own user is answered
    max_body: int = SAGEMAKERS_BODY_BYTES
    max_queue: int = 256


class App:
    """The ASGI application of one model."""

    def __init__(self, chain: Chain, rules: Rules, failures: FailureLog) -> None:
        self._chain = chain
        self._rules = rules
        self._failures = failures
        self._bodies = Bodies(paths.cache())
        self._metrics = Metrics(chain)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        began = time.perf_counter()
        headers = dict(scope["headers"])
        path = scope["path"]
        if path.startswith("/endpoints/") and _SAGEMAKERS_PATH.fullmatch(path):
            path = "/invocations"
        is_for_model = path == "/invocations" or path.startswith("/v1/models/")
        refusal = None if path == "/ping" else self._refusal(scope[IS_OWN_USER], headers)
        body = b""
        if refusal:
            answer = refusal
        elif is_for_model or (path == EXECUTION_PARAMETERS and self._chain.has_containers):
            answer, body = await self._ask_model(scope, path, headers, receive)
        else:
            answer = self._own_answer(path)
        lacks_an_option = path == EXECUTION_PARAMETERS and answer.status == 404
        if answer.status >= _FIRST_ERROR and IS_REFUSED not in scope and not lacks_an_option:
            self._failures.note_request(scope["method"], scope["path"], body, answer)
        await send({"type": "http.response.start", "status": answer.status, "headers": _headers(answer, headers)})
        await send({"type": "http.response.body", "body": answer.body})
        if is_for_model:
            self._metrics.note(answer.status, time.perf_counter() - began)

    def invoke_directly(
        self, head: Head, body: bytes, is_own_user: Callable[[], bool], respond: Respond
    ) -> asyncio.Future[Answer] | None:
        """Queue an invocation that has come whole, as a `DirectApp`. Declines all else, and all that is refused."""
        began = time.perf_counter()
        if head.target != b"/invocations" or head.method != b"POST" or self._refusal(is_own_user, head.headers):
            return None
        if len(body) > self._rules.max_body or self._chain.waiting >= self._rules.max_queue:
            return None

        def finish(asked: asyncio.Future[Answer]) -> None:
            answer = self._drop_abandoned() if asked.cancelled() else asked.result()
            if answer.status >= _FIRST_ERROR:
                self._failures.note_request("POST", "/invocations", body, answer)
            respond(answer.status, _headers(answer, head.headers), answer.body)
            self._metrics.note(answer.status, time.perf_counter() - began)

        asked = self._chain.ask(_request("POST", "/invocations", head.headers, body))
        asked.add_done_callback(finish)
        return asked

    def _refusal(self, is_own_user: Callable[[], bool], headers: Mapping[bytes, bytes]) -> Answer | None:
        """The answer to a client that may not ask. None for one that may."""
        if self._rules.token:
            if not is_bearer_of(headers.get(b"authorization", b"").decode("latin-1"), self._rules.token):
                return Answer.error(401, "Send the server's token as: Authorization: Bearer TOKEN")
        elif not is_own_user():
            return Answer.error(403, "Other users of this machine need a token. See TRAINSHED_SERVE_TOKEN.")
        elif b"origin" in headers and not is_loopback_origin(headers[b"origin"].decode("latin-1")):
            return Answer.error(403, "Pages of other sites need a token. See TRAINSHED_SERVE_TOKEN.")
        return None

    def _own_answer(self, path: str) -> Answer:
        """The answer to a request that needs no worker."""
        if path == "/ping":
            return Answer(200, JSON, b"") if self._chain.is_ready else Answer.error(503, "No worker is ready.")
        if path == "/metrics":
            return self._metrics.answer()
        return Answer.error(404, "The paths are /invocations, /ping, /metrics, and /v1/models/NAME for a SavedModel.")

    async def _ask_model(
        self, scope: Any, path: str, headers: Mapping[bytes, bytes], receive: Any
    ) -> tuple[Answer, bytes]:
        """Read the body, and wait for a worker's answer for as long as the client does. Returns both."""
        method = scope["method"]
        body = b""
        if path == "/invocations" and method != "POST":
            return Answer.error(405, "Use POST here."), body
        try:
            self._check_queue()  # so that no body is read in vain
            body = await self._bodies.read(receive, int(headers.get(b"content-length", 0)), self._rules.max_body)
            self._check_queue()
            answer = self._chain.ask(_request(method, path, headers, body))
            return await while_client_waits(answer, scope), body
        except BodyRefusedError as refusal:
            advice = " Send fewer rows, or raise --max-body." if refusal.status == 413 else ""
            return Answer.error(refusal.status, f"{refusal}{advice}"), body
        except ClientLeftError:
            return self._drop_abandoned(), body

    def _drop_abandoned(self) -> Answer:
        """Take a request from the queue whose client has left. Returns the answer to log for it."""
        self._chain.drop_cancelled()
        return Answer.error(_CLIENT_LEFT, "The client has left without waiting for the answer.")

    def _check_queue(self) -> None:
        if self._chain.waiting >= self._rules.max_queue:
            raise BodyRefusedError(503, f"{self._rules.max_queue} requests are waiting already.")


def _request(method: str, path: str, headers: Mapping[bytes, bytes], body: bytes) -> Request:
    """The request as a worker gets it."""
    content_type = headers.get(b"content-type", b"").decode("latin-1")
    accept = headers.get(b"accept", b"").decode("latin-1")
    attributes = headers.get(_ATTRIBUTES, b"").decode("latin-1")
    others = []
    for key, name in _OTHERS.items():
        if key in headers:
            others.append((name, headers[key].decode("latin-1")))
    return Request(method, path, content_type, accept, attributes, body, others)


def _headers(answer: Answer, asked: Mapping[bytes, bytes]) -> list[tuple[bytes, bytes]]:
    """The headers of an answer to a request that had the headers `asked`."""
    sent = [(b"content-length", b"%d" % len(answer.body))]
    if answer.content_type:
        sent.append((b"content-type", answer.content_type.encode()))
    if answer.status == 503:
        sent.append((b"retry-after", b"1"))
    if answer.container:
        sent.append((FAILED_CONTAINER.encode(), answer.container.encode()))
    if answer.attributes:
        sent.append((_ATTRIBUTES, answer.attributes.encode("latin-1")))
    elif answer.attributes is None and _ATTRIBUTES in asked:
        sent.append((_ATTRIBUTES, asked[_ATTRIBUTES]))
    return sent

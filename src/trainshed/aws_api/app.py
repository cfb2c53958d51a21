"""Every request's way: its signature, then the service that it is signed for."""

import asyncio
import hashlib
import re
import traceback
from collections.abc import Awaitable, Callable

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from trainshed.aws_api import protocols, shell_variables, signatures
from trainshed.aws_api.access import Access
from trainshed.aws_api.mlflow import api as mlflow_api
from trainshed.aws_api.mlflow import page as mlflow_page
from trainshed.aws_api.mlflow import proxy as mlflow_proxy
from trainshed.aws_api.protocols import Call
from trainshed.core import launchers
from trainshed.core.errors import InputError, TrainshedError, explain
from trainshed.inference.app import SAGEMAKERS_BODY_BYTES
from trainshed.operations import registry
from trainshed.operations.context import Context
from trainshed.operations.endpoints.keeper import Keeper
from trainshed.operations.refusals import ApiError
from trainshed.pipelines.state import DamagedExecutionError
from trainshed.store.database import open_store
from trainshed.system import paths
from trainshed.system.http.bodies import Bodies, ClientLeftError, while_client_waits
from trainshed.tuning.tunings import DamagedTuningError
from trainshed.ui.pages import make_app

_MOST_BYTES = 2 << 20
_SUBMITTING_THREADS = 8
_SUBMITTING = ("Create", "UpdatePipeline", "StartPipeline", "RetryPipeline")  # how those operations' names start


class App:
    """The ASGI application of the API server. Requests that are not signed go to the web page."""

    def __init__(
        self,
        access: Access,
        s3: Callable[[Request], Awaitable[Response]],
        endpoints: Keeper,
        mlflow: mlflow_proxy.Proxy,
    ) -> None:
        self._access = access
        self._s3 = s3
        self._endpoints = endpoints
        self._mlflow = mlflow
        self._bodies = Bodies(paths.server())
        self._home = paths.home()
        self._page = make_app(access.token)
        self._mlflow_page = mlflow_page.Page(access, mlflow).guarded()
        # Submitting a job calls this server's S3, so it must never take the threads that S3 needs.
        self._submitting = anyio.CapacityLimiter(_SUBMITTING_THREADS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        request.state.bodies = self._bodies
        if not signatures.is_for_api(request):
            page = self._mlflow_page if mlflow_page.is_for_ui(request) else self._page
            await page(scope, receive, send)
            return
        service = None
        try:
            claim = signatures.claim_of(request)
            service = claim.service
            response = await self._answer(request, claim)
        except (ClientDisconnect, ClientLeftError):
            return
        except Exception as error:
            if mlflow_api.is_from_plugin(request):
                response = mlflow_api.refusal(_as_refusal(error))
            else:
                response = protocols.refusal(_as_refusal(error), request, service)
            # An error from a thread is part of a cycle. Its frames may hold an open object, whose files cannot go.
            traceback.clear_frames(error.__traceback__)
        await response(scope, receive, send)

    async def _answer(self, request: Request, claim: signatures.Claim) -> Response:
        signatures.check_claim(claim, request, self._access)
        if claim.service == "s3":  # whoever reads the body holds it against this hash
            signatures.check_signature(claim, request, self._access, signatures.declared_hash(request))
            return await self._s3(request)
        if mlflow_api.is_from_plugin(request):
            body = await self._signed_body(request, claim, mlflow_proxy.MOST_BYTES)
            return await mlflow_api.answer(self._mlflow, request, body)
        invoked = re.fullmatch(r"/endpoints/([^/]+)/invocations", request.scope["path"])
        body = await self._signed_body(request, claim, SAGEMAKERS_BODY_BYTES if invoked else _MOST_BYTES)
        if invoked and claim.service == "sagemaker":
            invocation = asyncio.create_task(self._endpoints.invoke(invoked[1], request.headers, body))
            return await while_client_waits(invocation, request.scope)
        call = Call.of(request, body)
        launcher = launchers.named_in(request.headers.get("user-agent", ""))
        limit = self._submitting if call.operation.startswith(_SUBMITTING) else None
        return await anyio.to_thread.run_sync(self._carry_out, claim.service, call, launcher, limiter=limit)

    async def _signed_body(self, request: Request, claim: signatures.Claim, max_bytes: int) -> bytes:
        """A request's whole body, once the signature has been checked against it."""
        body = await protocols.whole_body(request, max_bytes)
        signatures.check_signature(claim, request, self._access, hashlib.sha256(body).hexdigest())
        return body

    def _carry_out(self, service: str, call: Call, launcher: str | None) -> Response:
        operation = registry.find(service, call.operation)
        request = call.input(operation.input_shape)
        if call.operation.startswith(_SUBMITTING):
            shell_variables.adopt_latest()  # pip's settings and the sandbox's switch bear on what is created
        with open_store(self._home) as store:
            answer = operation.carry_out(Context(self._home, store, self._endpoints.catch_up, launcher), request)
        return call.answer(answer, operation.output_shape)


def _as_refusal(error: Exception) -> ApiError:
    """Any error as AWS's clients know it. A bug's traceback goes to the server's log."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, InputError | DamagedTuningError | DamagedExecutionError):
        return ApiError("ValidationException", str(error))
    if not isinstance(error, TrainshedError | OSError):
        traceback.print_exception(error)
    return ApiError("InternalFailure", explain(error), 500)

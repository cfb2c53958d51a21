"""Every request's way: its signature, then the service that it is signed for."""

import asyncio
import hashlib
import re
import traceback
from collections.abc import Awaitable, Callable

import anyio
from botocore import xform_name
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from trainshed.aws_api import protocols, signatures
from trainshed.aws_api.protocols import Call
from trainshed.core.errors import InputError, TrainshedError, explain
from trainshed.inference.app import SAGEMAKERS_BODY_BYTES
from trainshed.operations import shapes
from trainshed.operations.access import Access, folder
from trainshed.operations.endpoints import Endpoints
from trainshed.operations.hosting import Hosting
from trainshed.operations.identity import Iam, Sts
from trainshed.operations.logs import Logs
from trainshed.operations.metrics import Metrics
from trainshed.operations.refusals import ApiError
from trainshed.operations.tags import Tags
from trainshed.operations.training import Training
from trainshed.operations.tuners import Tuners
from trainshed.system.http.bodies import Bodies, ClientLeftError, while_client_waits
from trainshed.tuning.tunings import DamagedTuningError
from trainshed.ui.pages import make_app

_MOST_BYTES = 2 << 20
_MODELS = {"monitoring": "cloudwatch"}  # where the name in a signature is not botocore's


class App:
    def __init__(self, access: Access, s3: Callable[[Request], Awaitable[Response]], endpoints: Endpoints) -> None:
        self._access = access
        self._s3 = s3
        self._endpoints = endpoints
        self._bodies = Bodies(folder())
        self._page = make_app(access.token)
        # An operation is the method of its name.
        self._faces: dict[str, list[object]] = {
            "sagemaker": [Training(), Hosting(endpoints), Tuners(), Tags()],
            "logs": [Logs()],
            "monitoring": [Metrics()],
            "sts": [Sts()],
            "iam": [Iam()],
        }
        # Submitting a job calls this server's S3, so it must never take the threads that S3 needs.
        self._submitting = anyio.CapacityLimiter(8)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, service = Request(scope, receive), None
        if not signatures.is_for_api(request):
            await self._page(scope, receive, send)
            return
        request.state.bodies = self._bodies
        try:
            claim = signatures.claim_of(request)
            service = claim.service
            response = await self._answer(request, claim)
        except (ClientDisconnect, ClientLeftError):
            return
        except Exception as error:
            response = protocols.refusal(_as_refusal(error), request, service)
        await response(scope, receive, send)

    async def _answer(self, request: Request, claim: signatures.Claim) -> Response:
        signatures.check_claim(claim, request, self._access)
        if claim.service == "s3":  # whoever reads the body holds it against this hash
            signatures.check_signature(claim, request, self._access, signatures.declared_hash(request))
            return await self._s3(request)
        invoked = re.fullmatch(r"/endpoints/([^/]+)/invocations", request.scope["path"])
        body = await protocols.whole_body(request, SAGEMAKERS_BODY_BYTES if invoked else _MOST_BYTES)
        signatures.check_signature(claim, request, self._access, hashlib.sha256(body).hexdigest())
        if invoked and claim.service == "sagemaker":
            invocation = asyncio.create_task(self._endpoints.invoke(invoked[1], request.headers, body))
            return await while_client_waits(invocation, request.receive)
        call = Call.of(request, body)
        limit = self._submitting if call.operation.startswith("Create") else None
        return await anyio.to_thread.run_sync(self._carry_out, claim.service, call, limiter=limit)

    def _carry_out(self, service: str, call: Call) -> Response:
        faces = self._faces.get(service, [])
        model = faces and shapes.service_model(_MODELS.get(service, service))
        if model and call.operation in model.operation_names:
            for face in faces:
                if method := getattr(face, xform_name(call.operation), None):
                    operation = model.operation_model(call.operation)
                    return call.answer(method(call.input(operation.input_shape)), operation.output_shape)
        raise ApiError("UnsupportedOperation", f"{service}:{call.operation[:100]} is not supported by Trainshed.")


def _as_refusal(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, InputError | DamagedTuningError):
        return ApiError("ValidationException", str(error))
    if not isinstance(error, TrainshedError | OSError):
        traceback.print_exception(error)
    return ApiError("InternalFailure", explain(error), 500)

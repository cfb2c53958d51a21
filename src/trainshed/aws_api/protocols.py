"""AWS's JSON and query protocols: from a body to an operation and its input, and back."""

import json
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import Response

from trainshed.aws_api.markup import iso_time, xml
from trainshed.operations import shapes
from trainshed.operations.refusals import ApiError, Document
from trainshed.system.http.bodies import Bodies, BodyRefusedError

_JSON = "application/x-amz-json-1.1"
_SCALARS: dict[str, Any] = {"integer": int, "long": int, "float": float, "double": float, "timestamp": shapes.seconds}
_SCALARS["boolean"] = {"true": True, "false": False}.__getitem__


async def whole_body(request: Request, most: int) -> bytes:
    bodies: Bodies = request.state.bodies
    try:
        return await bodies.read(request.receive, int(request.headers.get("content-length", 0)), most)
    except BodyRefusedError as refusal:
        code = "RequestEntityTooLarge" if refusal.status == 413 else "ServiceUnavailable"
        raise ApiError(code, str(refusal), refusal.status) from None


class Call(NamedTuple):
    operation: str
    body: bytes
    form: dict[str, str] | None  # if it came in the query protocol

    @classmethod
    def of(cls, request: Request, body: bytes) -> "Call":
        if not is_query(request):
            operation = request.headers.get("x-amz-target", "").rpartition(".")[2]
            return cls(operation or f"{request.method} {request.scope['path']}", body, None)
        form = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        return cls(form.get("Action", ""), body, form)

    def input(self, shape: Any) -> Document:
        try:
            value: Document = (
                json.loads(self.body or "{}") if self.form is None else _unflattened(self.form, shape, "") or {}
            )
        except (ValueError, KeyError, RecursionError) as error:
            raise ApiError("SerializationException", f"The body cannot be read: {error}.") from None
        shapes.validate(value, shape)
        return value

    def answer(self, result: Document, shape: Any) -> Response:
        result = shapes.fitted(result, shape) if shape else {}
        if self.form is None:
            return Response(json.dumps(result), media_type=_JSON)
        return xml(f"{self.operation}Response", {f"{self.operation}Result": _as_elements(result, shape)})


def is_query(request: Request) -> bool:
    return request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded")


def refusal(error: ApiError, request: Request, service: str | None) -> Response:
    """`service` is None if the request has not said."""
    headers = {"x-amzn-ErrorType": error.code, "Connection": "close"}  # the body may not have been read
    content = {"Code": error.code, "Message": error.message}
    is_json = "x-amz-target" in request.headers or request.scope["path"].startswith("/endpoints/")
    if service == "s3" or not (service or is_json or is_query(request)):
        return xml("Error", content, error.status, headers)
    if is_query(request) and not is_json:
        return xml("ErrorResponse", {"Error": {"Type": "Sender", **content}}, error.status, headers)
    body = {"__type": error.code, "Message": error.message, **error.details}
    return Response(json.dumps(body), error.status, headers, _JSON)


def _unflattened(form: dict[str, str], shape: Any, path: str) -> Any:
    if path and not any(name == path or name.startswith(f"{path}.") for name in form):
        return None
    if shape.type_name == "structure":
        members = {name: _unflattened(form, its, f"{path}.{name}".lstrip(".")) for name, its in shape.members.items()}
        return {name: member for name, member in members.items() if member is not None}
    if shape.type_name == "list":
        items: list[Any] = []
        while (item := _unflattened(form, shape.member, f"{path}.member.{len(items) + 1}")) is not None:
            items.append(item)
        return items
    return _SCALARS.get(shape.type_name, str)(form[path])


def _as_elements(value: Any, shape: Any) -> Any:
    match shape.type_name:
        case "structure":
            return {name: _as_elements(member, shape.members[name]) for name, member in value.items()}
        case "list":
            return {"member": [_as_elements(member, shape.member) for member in value]}
        case "timestamp":
            return iso_time(value)
    return value

"""Passing InvokeEndpoint on to an endpoint's process.

It takes no thread, so a slow model holds up nothing else. Cancelling it closes the connection, which takes the request
out of the process's queue.
"""

import asyncio
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from starlette.responses import Response

from trainshed.operations.refusals import ApiError, invalid, unsupported

_MOST_WAITING = 256
_LONGEST_MESSAGE = 2048
_REUSED_WITHIN_S = 30  # well before the other side closes an idle connection
_PASSED_ON = ("content-type", "accept", "x-amzn-sagemaker-custom-attributes")  # in both directions
_ONLY_ASKED = ("x-amzn-sagemaker-inference-id", "x-amzn-sagemaker-target-variant")
_SUCCESSES = range(200, 300)
_REFUSED = {
    "x-amzn-sagemaker-target-model": "TargetModel",
    "x-amzn-sagemaker-inference-component": "InferenceComponentName",
}


def check_headers(headers: Mapping[str, str]) -> None:
    """Refuse an invocation that asks for a feature that we lack."""
    for header in _REFUSED.keys() & headers.keys():
        raise unsupported(_REFUSED[header])


class _Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class ModelServer:
    """The client of one process, which is `trainshed serve` and so always answers with a Content-Length."""

    def __init__(self, port: int, token: str) -> None:
        self._port = port
        self._token = token
        self._idle: dict[asyncio.StreamWriter, tuple[asyncio.StreamReader, asyncio.TimerHandle]] = {}
        self._waiting = 0

    async def invoke(self, name: str, variant: str, headers: Mapping[str, str], body: bytes) -> Response:
        """Pass a request on, and return the answer or raise SageMaker's error."""
        if headers.get("x-amzn-sagemaker-target-variant", variant) != variant:
            raise invalid(f"The only variant of {name} is {variant}.")
        if self._waiting >= _MOST_WAITING:
            raise ApiError("ServiceUnavailable", f"{_MOST_WAITING} requests are waiting for {name} already.", 503)
        self._waiting += 1
        try:
            answer = await self._post(_chosen(headers, (*_PASSED_ON, *_ONLY_ASKED)), body)
        except (OSError, EOFError):
            raise ApiError("ServiceUnavailable", f"Endpoint {name} has not answered.", 503) from None
        finally:
            self._waiting -= 1
        if answer.status not in _SUCCESSES:
            raise _model_error(answer.status, answer.body.decode(errors="replace"))
        answer_headers = _chosen(answer.headers, _PASSED_ON) | {"x-amzn-invoked-production-variant": variant}
        return Response(answer.body, headers=answer_headers)

    async def _post(self, headers: dict[str, str], body: bytes) -> _Answer:
        headers |= {"host": "127.0.0.1", "authorization": f"Bearer {self._token}", "content-length": str(len(body))}
        lines = ["POST /invocations HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        reader, writer = await self._connect()
        try:
            writer.writelines(["\r\n".join(lines).encode("latin-1"), body])
            answer = await _read_answer(reader)
        except BaseException:
            writer.transport.abort()
            raise
        if answer.headers.get("connection") == "close":
            writer.close()
        else:
            self._idle[writer] = reader, asyncio.get_running_loop().call_later(_REUSED_WITHIN_S, self._retire, writer)
        return answer

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """An idle connection that is still open, or a new one."""
        while self._idle:
            writer, (reader, retirement) = self._idle.popitem()
            retirement.cancel()
            if not (reader.at_eof() or writer.is_closing()):
                return reader, writer
            writer.close()
        return await asyncio.open_connection("127.0.0.1", self._port, limit=1 << 20)

    def _retire(self, writer: asyncio.StreamWriter) -> None:
        del self._idle[writer]
        writer.close()


async def _read_answer(reader: asyncio.StreamReader) -> _Answer:
    head = await reader.readuntil(b"\r\n\r\n")
    status_line, *lines = head.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
    headers = {}
    for line in lines:
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    body = await reader.readexactly(int(headers["content-length"]))
    return _Answer(int(status_line.split()[1]), headers, body)


def _chosen(headers: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}


def _model_error(status: int, text: str) -> ApiError:
    """SageMaker's error for a model that has answered with an error."""
    side = "client" if status < 500 else "server"
    text = text[:_LONGEST_MESSAGE]
    message = f'Received {side} error ({status}) from primary with message "{text}".'
    return ApiError("ModelError", message, 424, OriginalStatusCode=status, OriginalMessage=text)

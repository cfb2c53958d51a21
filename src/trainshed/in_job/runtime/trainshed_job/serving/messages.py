"""The requests and answers that pass between the server and a worker, on one socket.

A group of requests is a line of JSON that lists their fields and the lengths of their bodies, and then the bodies.
An answer is its status and three lengths in binary, and then those parts: its type, any notes as JSON, and its body.
"""

from __future__ import annotations

import json
import struct
import sys
import traceback
from typing import BinaryIO, NamedTuple, Sequence

from trainshed_job.serving.users_code import users_line

JSON = "application/json"

_ERROR_STATUSES = range(400, 600)
_ANSWER_HEAD = struct.Struct("<IIIQ")


class Request(NamedTuple):
    """An HTTP request, as far as a model needs it. `attributes` is SageMaker's header of custom attributes."""

    method: str
    path: str
    content_type: str
    accept: str
    attributes: str
    body: bytes


class Answer(NamedTuple):
    """An HTTP response."""

    body: bytes
    content_type: str = JSON
    status: int = 200
    notes: Sequence[str] = ()  # on how the request was read, for `trainshed predict` to show


class RefusalError(Exception):
    """The request, or the model's files, are at fault. The message is sent with no traceback."""

    def __init__(self, reason: str, status: int = 400) -> None:
        super().__init__(reason)
        self.status = status


def error_answer(error: BaseException, status: int = 500) -> Answer:
    """The answer for an error, which must be the one that is being handled. The server logs it.

    `status` is for an error that has none of its own.
    """
    if isinstance(error, RefusalError):
        body = {"error": str(error)}
        status = error.status
    elif _is_toolkit_error(error):
        body = {"error": str(vars(error)["message"])}
        status = int(vars(error)["status_code"])
    else:
        body = {"error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}
    # A refusal may stand for an exception of the user's own model.
    place = users_line(error) or (error.__context__ and users_line(error.__context__))
    if place:
        body["place"] = place
    return Answer(json.dumps(body).encode(), JSON, status)


def _is_toolkit_error(error: BaseException) -> bool:
    """Whether it is one of `sagemaker_inference`'s errors, with a message and an error's status for the client."""
    errors = sys.modules.get("sagemaker_inference.errors")
    if not isinstance(error, getattr(errors, "BaseInferenceToolkitError", ())):
        return False
    return "message" in vars(error) and vars(error).get("status_code") in _ERROR_STATUSES


def read_group(stream: BinaryIO) -> list[Request]:
    """The next group: the requests that the server has sent together. Empty once the server has closed the socket."""
    line = stream.readline()
    if not line:
        return []
    return [Request(*fields, stream.read(length)) for *fields, length in json.loads(line)]  # type: ignore[call-arg]


def encoded(answer: Answer) -> bytes:
    """An answer as the bytes to send to the server."""
    content_type = answer.content_type.encode(errors="surrogatepass")
    notes = json.dumps(answer.notes).encode() if answer.notes else b""
    head = _ANSWER_HEAD.pack(answer.status, len(content_type), len(notes), len(answer.body))
    return b"".join([head, content_type, notes, answer.body])

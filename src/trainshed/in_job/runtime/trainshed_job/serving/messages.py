"""Requests and answers, which come and go on one socket: each a line of JSON that ends with the length of its body."""

from __future__ import annotations

import json
import sys
import traceback
from typing import BinaryIO, NamedTuple

JSON = "application/json"


class Request(NamedTuple):
    method: str
    path: str
    content_type: str
    accept: str
    attributes: str
    body: bytes


class Answer(NamedTuple):
    body: bytes
    content_type: str = JSON
    status: int = 200


class RefusalError(Exception):
    """The request is at fault."""

    def __init__(self, reason: str, status: int = 400) -> None:
        super().__init__(reason)
        self.status = status


def failed(error: BaseException) -> Answer:
    """Called while the error is being handled."""
    if isinstance(error, RefusalError):
        return Answer(json.dumps({"error": str(error)}).encode(), JSON, error.status)
    print(details := traceback.format_exc(), end="", file=sys.stderr)
    return Answer(json.dumps({"error": f"{type(error).__name__}: {error}", "traceback": details}).encode(), JSON, 500)


def read_group(stream: BinaryIO) -> list[Request]:
    """All that has queued up for this worker. Empty at the end."""
    if not (line := stream.readline()):
        return []
    return [Request(*fields, stream.read(length)) for *fields, length in json.loads(line)]  # type: ignore[call-arg]


def encoded(answer: Answer) -> bytes:
    return json.dumps([answer.status, answer.content_type, len(answer.body)]).encode() + b"\n" + answer.body

"""A short way for a small request that has come in one piece: to a function, with no task and no ASGI.

For a quick model, those are half of the server's work. Any other request goes the usual way, as does one that the
function declines. So all refusals are made there.
"""

import asyncio
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import httptools
from uvicorn.protocols.http.httptools_impl import HEADER_VALUE_RE, STATUS_LINE

from trainshed.system.http.connections import Connection

_END_OF_HEAD = b"\r\n\r\n"
_MAX_HEAD_BYTES = 4096
_KEPT_HEADS = 512  # a client's heads usually differ only in the length of the body


class Head(NamedTuple):
    """The head of a plain request: one of HTTP/1.1 that states its body's length, and keeps the connection open."""

    method: bytes
    target: bytes
    headers: Mapping[bytes, bytes]  # by their names in lower case
    body_bytes: int


Respond = Callable[[int, list[tuple[bytes, bytes]], bytes], None]  # takes the status, the headers and the body
# Takes a head, its body, a function that says whether this process's own user has sent it, and where to respond later.
# It returns a future to cancel if the client leaves, or None to decline.
DirectApp = Callable[[Head, bytes, Callable[[], bool], Respond], asyncio.Future[Any] | None]


class DirectConnection(Connection):
    """A connection that offers its plain requests to `direct_app` first."""

    _is_answering = False  # whether `direct_app` owes a response
    _is_last = False  # whether the server is ending
    _held = b""  # what the client has sent meanwhile

    def __init__(self, *, direct_app: DirectApp, **others: Any) -> None:
        super().__init__(**others)
        self._direct_app = direct_app

    def data_received(self, data: bytes) -> None:
        if self._is_answering:
            self._held += data
            self.flow.pause_reading()
        elif not (self._is_free() and self._offer(data)):
            super().data_received(data)

    def shutdown(self) -> None:
        if self._is_answering:
            self._is_last = True
        else:
            super().shutdown()

    def _is_clients_turn(self) -> bool:
        return not self._is_answering and super()._is_clients_turn()

    def _is_free(self) -> bool:
        """Whether the connection is between two requests, and neither it nor the server is overloaded."""
        if self._is_in_request or self.flow.write_paused or not (self.cycle is None or self.cycle.response_complete):
            return False
        return self.limit_concurrency is None or len(self.connections) < self.limit_concurrency

    def _offer(self, data: bytes) -> bool:
        """Hand these bytes to `direct_app`, if they are exactly one plain request. Returns whether it took them."""
        head_bytes = data.find(_END_OF_HEAD, 0, _MAX_HEAD_BYTES)
        if head_bytes < 0:
            return False
        body_start = head_bytes + len(_END_OF_HEAD)
        head = _plain_head(data[:body_start])
        if head is None or len(data) != body_start + head.body_bytes:
            return False
        self._awaited = self._direct_app(head, data[body_start:], self._is_from_own_user, self._respond)
        self._is_answering = self._awaited is not None
        return self._is_answering

    def _respond(self, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
        """Send `direct_app`'s response, and go on with whatever has come since the request."""
        self._is_answering = False
        self._awaited = None
        self._note_progress()
        if self.transport.is_closing():
            return
        if self._is_last:
            headers = [*headers, (b"connection", b"close")]
        try:
            self.transport.write(_response(status, self.server_state.default_headers + headers, body))
        except ValueError:
            self.transport.close()
            raise
        if self._is_last:
            self.transport.close()
        elif self._held:
            held = self._held
            self._held = b""
            self.flow.resume_reading()
            self.data_received(held)


def _response(status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> bytes:
    """A response as bytes. Raises ValueError for one that HTTP does not allow."""
    if status not in STATUS_LINE:
        raise ValueError(f"{status} is no status of HTTP")
    parts = [STATUS_LINE[status]]
    for name, value in headers:
        if HEADER_VALUE_RE.search(value):
            raise ValueError(f"{value!r} cannot be the value of a header")
        parts += (name, b": ", value, b"\r\n")
    parts += (b"\r\n", body)
    return b"".join(parts)


@functools.lru_cache(maxsize=_KEPT_HEADS)
def _plain_head(data: bytes) -> Head | None:
    """The head that these bytes are, or None unless it is a plain request's."""
    reader = _HeadReader()
    parser = httptools.HttpRequestParser(reader)
    try:
        parser.feed_data(data)
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        return None
    headers = reader.headers
    is_special = headers.keys() & {b"expect", b"transfer-encoding", b"upgrade"}
    if reader.heads != 1 or is_special or b"content-length" not in headers:
        return None
    if parser.get_http_version() != "1.1" or b"close" in headers.get(b"connection", b"").lower():
        return None
    return Head(parser.get_method(), reader.target, headers, int(headers[b"content-length"]))


class _HeadReader:
    """Keeps what httptools reads of a head."""

    def __init__(self) -> None:
        self.target = b""
        self.headers: dict[bytes, bytes] = {}
        self.heads = 0

    def on_url(self, part: bytes) -> None:
        self.target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        self.heads += 1

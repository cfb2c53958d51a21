"""One HTTP request to a container, on a connection of its own.

No connection is used again: a container may close an idle one just as a request is sent, and none may be sent twice.
"""

import asyncio
import json
import socket
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

import httptools

from trainshed.core.text import size_text
from trainshed.inference.containers.inside import PORT, Route
from trainshed.inference.worker import ATTRIBUTES, Answer

_MOST_ANSWER_BYTES = 1_000_000_000
_READ_BYTES = 1 << 18
_LONGEST_ROUTE = 1 << 16
_FIRST_FINAL_STATUS = 200
_LAST_STATUS = 599
_CLOSING_S = 0.1


class BadAnswerError(Exception):
    """The container has taken a connection, but has given no whole answer. The text is the end of a sentence."""


class Connector:
    """Makes connections to one container, from the sockets that its launcher hands out over `link`."""

    def __init__(self, link: socket.socket) -> None:
        self.open_ports: list[int] = []  # on which the container has last been seen to listen
        self._link = link
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[asyncio.Future[tuple[socket.socket, Route]]] = deque()
        link.setblocking(False)
        self._loop.add_reader(link.fileno(), self._receive)

    async def connect(self) -> socket.socket:
        """A connection to the container's port. Raises OSError."""
        await self._loop.sock_sendall(self._link, b".")
        coming: asyncio.Future[tuple[socket.socket, Route]] = self._loop.create_future()
        self._waiting.append(coming)
        new, route = await coming
        try:
            new.setblocking(False)
            new.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.sock_connect(new, (route.address, route.port))
        except BaseException:
            new.close()
            raise
        return new

    def close(self) -> None:
        """Close the link, and fail those who wait for a socket."""
        if self._link.fileno() >= 0:
            self._loop.remove_reader(self._link.fileno())
            self._link.close()
        while self._waiting:
            coming = self._waiting.popleft()
            if not coming.done():
                coming.set_exception(ConnectionRefusedError())

    def _receive(self) -> None:
        """Pass a socket to whoever has waited longest. Any will do, so one that nobody waits for is closed."""
        try:
            message, descriptors, _, _ = socket.recv_fds(self._link, _LONGEST_ROUTE, 1)
        except BlockingIOError:
            return
        except OSError:
            message = b""
        if not message:
            self.close()
            return
        route = Route(*json.loads(message))
        self.open_ports = route.open_ports
        while self._waiting and self._waiting[0].done():
            self._waiting.popleft()
        if not self._waiting:
            for descriptor in descriptors:
                socket.close(descriptor)
        elif descriptors:
            self._waiting.popleft().set_result((socket.socket(fileno=descriptors[0]), route))
        else:
            self._waiting.popleft().set_exception(OSError("this process has too many open files"))


async def exchange(connector: Connector, method: str, path: str, headers: Mapping[str, str], body: bytes) -> Answer:
    """Send a request, and return the container's answer. Raises OSError if it takes no connection."""
    loop = asyncio.get_running_loop()
    sent = {"Host": f"localhost:{PORT}", "Connection": "close", **headers}
    if method == "POST":
        sent["Content-Length"] = str(len(body))
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in sent.items()), "", ""]
    reader = _AnswerReader()
    with await connector.connect() as connection:
        with suppress(ConnectionError):  # it may have refused the body, and said why
            await loop.sock_sendall(connection, "\r\n".join(lines).encode("latin-1") + body)
        try:
            while not reader.is_complete:
                reader.feed(await loop.sock_recv(connection, _READ_BYTES))
        except ConnectionError:
            raise BadAnswerError("has reset the connection without a whole answer") from None
        _close_after_peer(connection.dup())
    return reader.answer()


def _close_after_peer(connection: socket.socket) -> None:
    """Give the container a moment to close first. The side that does holds its port for a minute, and ours are few."""

    def close() -> None:
        timer.cancel()
        loop.remove_reader(connection.fileno())
        connection.close()

    loop = asyncio.get_running_loop()
    timer = loop.call_later(_CLOSING_S, close)
    loop.add_reader(connection.fileno(), close)


class _AnswerReader:
    """Puts an answer together from the bytes of a connection. httptools calls the methods that begin with `on`."""

    def __init__(self) -> None:
        self.is_complete = False
        self._parser = httptools.HttpResponseParser(self)
        self._status = 0  # until the final answer's headers have come
        self._headers: dict[str, str] = {}
        self._body: list[bytes] = []
        self._received_bytes = 0

    def feed(self, data: bytes) -> None:
        """Take the next bytes, or none at the connection's end. Raises `BadAnswerError`."""
        if not data:
            has_own_end = "content-length" in self._headers or "transfer-encoding" in self._headers
            if not self._status or has_own_end:
                raise BadAnswerError("has closed the connection without a whole answer")
            self.is_complete = True
            return
        self._received_bytes += len(data)
        if self._received_bytes > _MOST_ANSWER_BYTES:
            raise BadAnswerError(f"has answered with over {size_text(_MOST_ANSWER_BYTES)}")
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if not self.is_complete:
                raise BadAnswerError(f"has answered with something other than HTTP ({error})") from None

    def answer(self) -> Answer:
        if self._status > _LAST_STATUS:
            raise BadAnswerError(f"has answered with the status {self._status}, which HTTP does not have")
        attributes = self._headers.get(ATTRIBUTES, "")
        return Answer(self._status, self._headers.get("content-type", ""), b"".join(self._body), (), attributes)

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:
            self._headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip(" \t")

    def on_headers_complete(self) -> None:
        if self._status:
            return
        if self._parser.get_status_code() >= _FIRST_FINAL_STATUS:
            self._status = self._parser.get_status_code()
        else:
            self._headers.clear()

    def on_body(self, data: bytes) -> None:
        if not self.is_complete:
            self._body.append(data)

    def on_message_complete(self) -> None:
        self.is_complete = bool(self._status)

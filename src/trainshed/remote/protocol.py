"""Requests, replies and the contents of files, as frames on one stream.

Each frame bears the number of its request, so either side may give a request up half way: the rest is passed over.
"""

import select
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from trainshed.core import wire
from trainshed.core.errors import TrainshedError

CHUNK_BYTES = 1 << 20

_HEADER = struct.Struct("!BII")  # kind, request, length
_REQUEST, _REPLY, _REFUSAL, _CONTENT = range(4)


class _Frame(NamedTuple):
    """One message on the stream."""

    kind: int
    number: int  # of its request
    body: bytes


class RequestStream:
    """One end of the stream between a supervisor and a daemon.

    `gone` makes the error to raise when the stream has ended.
    """

    def __init__(self, connection: socket.socket, gone: Callable[[], Exception]) -> None:
        self._socket = connection
        self._gone = gone
        self._reader = connection.makefile("rb", 1 << 16)
        self._unsent = bytearray()
        self._number = 0  # of the present request
        self._held: _Frame | None = None  # a request that came while the one before was being served

    def ask(self, request: object) -> None:
        """Send a request, and so give up the one before."""
        self._number += 1
        self._write(_REQUEST, wire.encode(request))
        self.flush()

    def next_request(self, kind: Any) -> Any:
        """Wait for a request of this type. What is left of the one before is passed over."""
        frame = self._read()
        while frame.kind != _REQUEST:
            frame = self._read()
        self._number = frame.number
        return wire.decode(frame.body, kind)

    def reply(self, value: object = None) -> None:
        self._write(_REPLY, wire.encode(value))
        self.flush()

    def refuse(self, reason: str) -> None:
        self._write(_REFUSAL, wire.encode(reason))
        self.flush()

    def answer(self, kind: Any = None) -> Any:
        """The next reply. Raises what the other side has refused with."""
        return wire.decode(self._next_part(), kind)

    def send_content(self, chunk: bytes) -> None:
        """Send a part of a file, or keep it until there is more to send. An empty chunk ends the file."""
        self._write(_CONTENT, chunk)
        if len(self._unsent) >= CHUNK_BYTES:
            self.flush()
            if self._has_incoming():  # a refusal, as when the other's disk is full: the rest would travel in vain
                self._next_part()

    def content(self) -> Iterator[bytes]:
        """The chunks of one file."""
        return iter(self._next_part, b"")

    def flush(self) -> None:
        try:
            self._socket.sendall(self._unsent)
        except OSError:
            raise self._gone() from None
        finally:
            self._unsent = bytearray()

    def cut(self) -> None:
        """End the stream, also for a thread that waits on it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def _has_incoming(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def _next_part(self) -> bytes:
        """The body of the next reply or chunk for the present request. Raises if that is refused or given up."""
        while True:
            frame = self._read()
            if frame.kind == _REQUEST:
                self._held = frame
                raise TrainshedError("the request was given up")
            if frame.number != self._number:
                continue
            if frame.kind == _REFUSAL:
                raise TrainshedError(wire.decode(frame.body, str))
            return frame.body

    def _write(self, kind: int, body: bytes) -> None:
        self._unsent += _HEADER.pack(kind, self._number, len(body))
        self._unsent += body

    def _read(self) -> _Frame:
        if self._held:
            frame = self._held
            self._held = None
            return frame
        with suppress(OSError, struct.error):
            kind, number, length = _HEADER.unpack(self._reader.read(_HEADER.size))
            body = self._reader.read(length)
            if len(body) == length:
                return _Frame(kind, number, body)
        raise self._gone()

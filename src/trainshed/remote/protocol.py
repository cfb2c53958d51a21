"""Requests, replies and the contents of files, as frames on one stream.

Each frame bears the number of its request, so either side may give a request up half way: the rest is passed over.
"""

import select
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from trainshed.core import wire
from trainshed.core.errors import TrainshedError

CHUNK_BYTES = 1 << 20

_HEADER = struct.Struct("!BII")  # kind, request, length
_REQUEST, _REPLY, _REFUSAL, _CONTENT = range(4)


class RequestStream:
    """One end of the stream between a supervisor and a daemon.

    `gone` makes the error to raise when the stream has ended.
    """

    def __init__(self, connection: socket.socket, gone: Callable[[], Exception]) -> None:
        self._socket = connection
        self._gone = gone
        self._reader = connection.makefile("rb", 1 << 16)
        self._unsent = bytearray()
        self._number = 0
        self._held: tuple[int, int, bytes] | None = None

    def ask(self, request: object) -> None:
        self._number += 1
        self._write(_REQUEST, wire.encode(request))
        self.flush()

    def next_request(self, kind: Any) -> Any:
        while (frame := self._read())[0] != _REQUEST:
            pass
        _, self._number, body = frame
        return wire.decode(body, kind)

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
        """An empty chunk ends a file."""
        self._write(_CONTENT, chunk)
        if len(self._unsent) >= CHUNK_BYTES:
            self.flush()
            if self._is_spoken_to():  # as when its disk is full: the rest would travel in vain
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

    def _is_spoken_to(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def _next_part(self) -> bytes:
        while True:
            kind, number, body = frame = self._read()
            if kind == _REQUEST:
                self._held = frame
                raise TrainshedError("the request was given up")
            if number == self._number and kind == _REFUSAL:
                raise TrainshedError(wire.decode(body, str))
            if number == self._number:
                return body

    def _write(self, kind: int, body: bytes) -> None:
        self._unsent += _HEADER.pack(kind, self._number, len(body))
        self._unsent += body

    def _read(self) -> tuple[int, int, bytes]:
        if frame := self._held:
            self._held = None
            return frame
        with suppress(OSError, struct.error):
            kind, number, length = _HEADER.unpack(self._reader.read(_HEADER.size))
            if len(body := self._reader.read(length)) == length:
                return kind, number, body
        raise self._gone()

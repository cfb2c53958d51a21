"""One client's connection, with limits on what the client can make the server wait for or hold.

uvicorn itself waits for ever for a request that has begun or an answer that is not read, and takes headers of any size.
"""

import asyncio
import json
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from trainshed.system.http import peers
from trainshed.system.http.access import IS_OWN_USER

# A key of a request's scope, set once the connection has refused it. The application sees only that the client is gone.
IS_REFUSED = "trainshed.is_refused"
# A key of every request's scope. Its value is a function that takes a future, and cancels it if the connection closes.
CANCEL_IF_CLIENT_LEAVES = "trainshed.cancel_if_client_leaves"

KEEP_ALIVE_S = 75  # longer than a load balancer's, so that it is the one to close

_MIN_BYTES_A_SECOND = 100  # a client that sends fewer has stalled
_MAX_HEADER_BYTES = 64 * 1024


class Connection(HttpToolsProtocol):
    """uvicorn's HTTP/1.1 connection, which also knows for how long it has waited for its client."""

    _is_in_request = False  # from a request's first byte to its last
    _header_bytes = 0  # received since the last byte of a body, or the end of a request
    _unread_bytes = 0  # of answers, a second ago
    _silent_s = 0  # for how long the client has made no progress worth the name
    _received_bytes = 0  # in that time
    _is_own_user: bool | None = None  # None until an application has asked
    _awaited: asyncio.Future[Any] | None = None  # the answer that the client is waiting for

    def __init__(self, *, on_refusal: Callable[[int, str], None], **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._on_refusal = on_refusal

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        # httptools holds a header back until it is whole, so it is given no more than the limit has room for.
        while data and not self.transport.is_closing():
            room = _MAX_HEADER_BYTES - self._header_bytes
            if not room:
                self._refuse(431, f"The request's headers are over {_MAX_HEADER_BYTES:,} bytes.")
                return
            piece, data = data[:room], data[room:]
            self._header_bytes += len(piece)
            super().data_received(piece)

    def on_message_begin(self) -> None:
        self._is_in_request = True
        self._silent_s = 0
        super().on_message_begin()
        self.scope[IS_OWN_USER] = self._is_from_own_user  # type: ignore[literal-required]
        self.scope[CANCEL_IF_CLIENT_LEAVES] = self._cancel_if_client_leaves  # type: ignore[literal-required]

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_in_request = False
        self._header_bytes = 0
        self._note_progress()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._awaited = None
        if self.pipeline:
            super().on_response_complete()
        else:  # uvicorn would also set a timer after each answer, but `count_second` closes an idle connection
            self._note_progress()
            self.flow.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._awaited:
            self._awaited.cancel()

    def resume_writing(self) -> None:
        self._note_progress()
        super().resume_writing()

    def count_second(self, send_timeout_s: float, read_timeout_s: float) -> None:
        """Note that a second has passed, and close the connection if the client has now stalled for too long.

        `send_timeout_s` is for a client that stops sending a request, `read_timeout_s` for one that stops reading.
        """
        unread_bytes = self.transport.get_write_buffer_size()
        has_read = unread_bytes != self._unread_bytes
        self._unread_bytes = unread_bytes
        has_sent_enough = self._received_bytes >= _MIN_BYTES_A_SECOND * (self._silent_s + 1)
        is_waiting_for_client = unread_bytes > 0 or self._is_clients_turn()
        if has_read or has_sent_enough or not is_waiting_for_client:
            self._note_progress()
            return

        self._silent_s += 1
        if unread_bytes:
            if self._silent_s > read_timeout_s:
                self.transport.abort()
        elif self._is_in_request:
            if self._silent_s > send_timeout_s:
                rate = f"{_MIN_BYTES_A_SECOND} bytes a second"
                self._refuse(408, f"The request has stopped, or come at under {rate}, for {send_timeout_s:g} s.")
        elif self._silent_s > KEEP_ALIVE_S:
            self.transport.close()

    def _note_progress(self) -> None:
        self._silent_s = 0
        self._received_bytes = 0

    def _cancel_if_client_leaves(self, answer: asyncio.Future[Any]) -> None:
        if self.transport.is_closing():
            answer.cancel()
        else:
            self._awaited = answer
            self.flow.resume_reading()  # a large body pauses it, and only by reading is the end noticed

    def _is_from_own_user(self) -> bool:
        """Whether this process's own user is at the other end. The kernel is asked once for a connection."""
        if self._is_own_user is None and self.client and self.server and self.server[1]:
            self._is_own_user = peers.is_own_user(self.client, (self.server[0], self.server[1]))
        return bool(self._is_own_user)

    def _is_clients_turn(self) -> bool:
        """Whether the server is ready for bytes that the client has yet to send."""
        if self.cycle is None or self.cycle.response_complete:
            return True
        is_held_back = self.flow.read_paused or self.cycle.waiting_for_100_continue
        return self.cycle.more_body and not is_held_back

    def _refuse(self, status: int, reason: str) -> None:
        """Close the connection, with an answer unless one is on its way already."""
        is_answering = self.cycle is not None and self.cycle.response_started and not self.cycle.response_complete
        if not is_answering:
            body = json.dumps({"error": reason})
            lines = [
                f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
                "content-type: application/json",
                f"content-length: {len(body)}",
                "connection: close",
                "",
                body,
            ]
            self.transport.write("\r\n".join(lines).encode())
            self._on_refusal(status, reason)
            if self._is_in_request:
                self.scope[IS_REFUSED] = True  # type: ignore[literal-required]
        self.transport.close()

"""The HTTP server of `serve` and of the API: uvicorn, with limits on what a client can make it wait for or hold.

uvicorn itself waits for ever for a request that has begun or an answer that is not read, and takes headers of any size.
"""

import asyncio
import json
import socket
from http import HTTPStatus
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from trainshed.inference import peers

PATIENCE_S = 20  # for a client that has stalled; S3 allows as long

IS_OWN_USER = "trainshed.is_own_user"  # in a request's scope: a function that says whether our own user has sent it

_LEAST_BYTES_A_SECOND = 100  # a client that sends fewer has stalled
_MOST_HEADER_BYTES = 64 * 1024
_KEEP_ALIVE_S = 75  # longer than a load balancer's, so that it is the one to close
# A job that streams from S3 pauses while it computes, so a reader gets long, unless unread answers take much memory.
_READERS_PATIENCE_S = 3600
_MOST_UNREAD_BYTES = 32 << 20


class HttpServer(uvicorn.Server):
    """Serves an ASGI application, and closes the connections of clients that have stalled."""

    def __init__(self, app: Any, patience_s: float = PATIENCE_S, **options: Any) -> None:
        config = uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            **options,
        )
        super().__init__(config)
        self._patience_s = patience_s

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        watching = asyncio.create_task(self._watch_connections())
        try:
            await super().serve(sockets)
        finally:
            watching.cancel()

    async def _watch_connections(self) -> None:
        """Counts its own rounds rather than the clock's seconds, so that no client pays for a pause of the server."""
        while True:
            await asyncio.sleep(1)
            connections = [each for each in self.server_state.connections if isinstance(each, _Connection)]
            unread_bytes = sum(each.transport.get_write_buffer_size() for each in connections)
            readers_patience_s = self._patience_s if unread_bytes > _MOST_UNREAD_BYTES else _READERS_PATIENCE_S
            for connection in connections:
                connection.count_second(self._patience_s, readers_patience_s)


class _Connection(HttpToolsProtocol):
    """One client's connection, which knows for how long it has waited for that client."""

    _is_in_request = False  # from a request's first byte to its last
    _header_bytes = 0  # received since the last byte of a body, or the end of a request
    _unread_bytes = 0  # of answers, a second ago
    _silent_s = 0  # for how long the client has made no progress worth the name
    _received_bytes = 0  # in that time
    _is_own_user: bool | None = None

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        # httptools holds a header back until it is whole, so it is given no more than the limit has room for.
        while data and not self.transport.is_closing():
            room = _MOST_HEADER_BYTES - self._header_bytes
            if not room:
                self._refuse(431, f"The request's headers are over {_MOST_HEADER_BYTES:,} bytes.")
                return
            piece, data = data[:room], data[room:]
            self._header_bytes += len(piece)
            super().data_received(piece)

    def on_message_begin(self) -> None:
        self._is_in_request = True
        self._silent_s = 0
        super().on_message_begin()
        self.scope[IS_OWN_USER] = self._is_from_own_user  # type: ignore[literal-required]

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_in_request = False
        self._header_bytes = 0
        self._note_progress()
        super().on_message_complete()

    def resume_writing(self) -> None:
        self._note_progress()
        super().resume_writing()

    def count_second(self, senders_patience_s: float, readers_patience_s: float) -> None:
        """Close the connection if the client has now kept it waiting for too long."""
        unread_bytes = self.transport.get_write_buffer_size()
        has_progressed = unread_bytes != self._unread_bytes
        self._unread_bytes = unread_bytes
        has_sent_enough = self._received_bytes >= _LEAST_BYTES_A_SECOND * (self._silent_s + 1)
        if has_progressed or has_sent_enough or not (unread_bytes or self._is_clients_turn()):
            self._note_progress()
            return
        self._silent_s += 1
        if unread_bytes:
            if self._silent_s > readers_patience_s:
                self.transport.abort()
        elif self._is_in_request:
            if self._silent_s > senders_patience_s:
                rate = f"{_LEAST_BYTES_A_SECOND} bytes a second"
                self._refuse(408, f"The request has stopped, or come at under {rate}, for {senders_patience_s:g} s.")
        elif self._silent_s > _KEEP_ALIVE_S:
            self.transport.close()

    def _note_progress(self) -> None:
        self._silent_s = 0
        self._received_bytes = 0

    def _is_from_own_user(self) -> bool:
        if self._is_own_user is None and self.client and self.server and self.server[1]:
            self._is_own_user = peers.is_own_user(self.client, (self.server[0], self.server[1]))
        return bool(self._is_own_user)

    def _is_clients_turn(self) -> bool:
        if self.cycle is None or self.cycle.response_complete:
            return True
        return self.cycle.more_body and not (self.flow.read_paused or self.cycle.waiting_for_100_continue)

    def _refuse(self, status: int, reason: str) -> None:
        """Close the connection, with an answer unless one is on its way already."""
        is_answering = self.cycle is not None and self.cycle.response_started and not self.cycle.response_complete
        if not is_answering:
            body = json.dumps({"error": reason})
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
            self.transport.write(f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n{body}".encode())
        self.transport.close()

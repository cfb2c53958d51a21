"""The HTTP server of the endpoint, the API and the page: uvicorn, with Trainshed's settings and limits."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from functools import partial

import uvicorn
from starlette.types import ASGIApp

from trainshed.system.http.connections import KEEP_ALIVE_S, Connection
from trainshed.system.http.direct import DirectApp, DirectConnection

SEND_TIMEOUT_S = 20  # for a client that has stalled in the middle of a request; S3 allows as long

# A job that streams from S3 pauses while it computes, so a client may take long to read an answer,
# unless the unread answers take much memory.
_READ_TIMEOUT_S = 3600
_MAX_UNREAD_BYTES = 32 << 20

_UVICORNS_REFUSALS = {  # by what it logs, which is its only sign of them
    "Invalid HTTP request received.": (400, "The request is not HTTP/1.1. If it is HTTPS, use http://."),
    "Exceeded concurrency limit.": (503, "Too many connections are open."),
}


class HttpServer(uvicorn.Server):
    """Serves an ASGI application until SIGTERM, Ctrl-C or `stop`, and drops the clients that have stalled.

    Start it on the main thread, with `run([listener])` or `await serve([listener])`. It calls `on_ready` once a
    signal would end it in good order. At its end it takes no new connection, and has `drain_s` to answer what it
    has been asked. Beyond `max_connections`, a request gets 503. `on_refusal` is told the status and the reason for
    each request that is refused before the application could answer it. `direct_app` is offered plain
    requests before the application, as `direct.py` describes.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        on_ready: Callable[[], None],
        drain_s: int,
        send_timeout_s: float = SEND_TIMEOUT_S,
        max_connections: int | None = None,
        on_refusal: Callable[[int, str], None] | None = None,
        direct_app: DirectApp | None = None,
    ) -> None:
        connection = partial(DirectConnection, direct_app=direct_app) if direct_app else Connection
        config = uvicorn.Config(
            app,
            http=partial(connection, on_refusal=on_refusal or (lambda *_: None)),  # type: ignore[arg-type]
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=drain_s,
            limit_concurrency=max_connections,
        )
        super().__init__(config)
        if on_refusal:
            logging.getLogger("uvicorn.error").addFilter(partial(_pass_on_refusal, on_refusal))
        self._on_ready = on_ready
        self._send_timeout_s = send_timeout_s

    def stop(self) -> None:
        """Ask the server to end, and return at once."""
        self.should_exit = True

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn has its own handlers while it serves, and raises the signal again once it has drained.
        # These take that second signal, so that the caller can clean up.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop())
        self._on_ready()
        watcher = asyncio.create_task(self._drop_stalled_clients())
        try:
            await super().serve(sockets)
        finally:
            watcher.cancel()

    async def _drop_stalled_clients(self) -> None:
        """Look at every connection once a second.

        It counts its own rounds rather than the clock's seconds, so that no client pays for a pause of the server.
        """
        while True:
            await asyncio.sleep(1)
            connections = [each for each in self.server_state.connections if isinstance(each, Connection)]
            unread_bytes = sum(each.transport.get_write_buffer_size() for each in connections)
            is_memory_short = unread_bytes > _MAX_UNREAD_BYTES
            read_timeout_s = self._send_timeout_s if is_memory_short else _READ_TIMEOUT_S
            for connection in connections:
                connection.count_second(self._send_timeout_s, read_timeout_s)


def _pass_on_refusal(on_refusal: Callable[[int, str], None], record: logging.LogRecord) -> bool:
    """Hand a refusal that uvicorn is about to log to `on_refusal` instead. Returns whether to log the record."""
    refusal = _UVICORNS_REFUSALS.get(str(record.msg))
    if refusal:
        on_refusal(*refusal)
    return not refusal

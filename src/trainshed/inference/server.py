"""Running the endpoint until a signal ends it."""

import signal
import socket
from collections.abc import Callable

from trainshed.inference.app import App, Rules
from trainshed.inference.connections import PATIENCE_S, HttpServer
from trainshed.inference.deployment import Deployment
from trainshed.inference.pool import Limits, Pool

_SPARE_CONNECTIONS = 4096  # beyond those in the queue; idle ones count too
_LEAST_PATIENCE_S = 5  # a short timeout is meant for the model, and a network may pause for longer


async def serve(
    deployment: Deployment,
    listener: socket.socket,
    limits: Limits,
    rules: Rules,
    on_ready: Callable[[], None],
    warn: Callable[[str], None],
) -> None:
    """At SIGTERM or Ctrl-C it takes no new connection, answers what it has been asked, and returns."""
    pool = Pool(deployment, limits, warn)
    server = HttpServer(
        App(pool, rules),
        patience_s=min(PATIENCE_S, max(_LEAST_PATIENCE_S, limits.timeout_s)),
        limit_concurrency=rules.max_queue + _SPARE_CONNECTIONS,
        timeout_graceful_shutdown=round(2 * limits.timeout_s) + 1,
    )

    def end(*_: object) -> None:
        server.should_exit = True

    async with pool.running():
        for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises the signal again once it has drained
            signal.signal(number, end)
        pool.broken.add_done_callback(end)
        on_ready()
        await server.serve([listener])

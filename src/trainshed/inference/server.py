"""Running the endpoint until a signal ends it."""

import asyncio
import signal
import socket
from collections.abc import Callable

from trainshed.core.reporter import Reporter
from trainshed.inference.app import App, Rules
from trainshed.inference.deployment import Deployment
from trainshed.inference.failure_log import FailureLog
from trainshed.inference.pool import Limits, Pool
from trainshed.system.http.server import SEND_TIMEOUT_S, HttpServer

_SPARE_CONNECTIONS = 4096  # beyond those in the queue; idle ones count too
_MIN_SEND_TIMEOUT_S = 5  # a short timeout is meant for the model, and a network may pause for longer


async def serve(
    deployment: Deployment,
    listener: socket.socket,
    limits: Limits,
    rules: Rules,
    on_ready: Callable[[], None],
    reporter: Reporter,
) -> None:
    """Load the model and serve it. At SIGTERM or Ctrl-C it answers what it has been asked, and returns."""
    failures = FailureLog(reporter, {**deployment.variables, "token": rules.token})
    pool = Pool(deployment, limits, Reporter.of_texts(failures.note_worker))
    send_timeout_s = min(SEND_TIMEOUT_S, max(_MIN_SEND_TIMEOUT_S, limits.timeout_s))
    server = HttpServer(
        App(pool, rules, failures),
        on_ready=on_ready,
        drain_s=round(2 * limits.timeout_s) + 1,
        send_timeout_s=send_timeout_s,
        max_connections=rules.max_queue + _SPARE_CONNECTIONS,
        on_refusal=failures.note_refusal,
    )
    async with pool.running():
        pool.broken.add_done_callback(lambda _: server.stop())
        try:
            await server.serve([listener])
        finally:
            failures.end_period()
            _kill_at_next_signal(pool)


def _kill_at_next_signal(pool: Pool) -> None:
    """Let another SIGTERM or Ctrl-C cut short the time that containers have to stop."""
    loop = asyncio.get_running_loop()

    def on_signal(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(pool.kill_workers)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)

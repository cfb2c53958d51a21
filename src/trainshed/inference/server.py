"""Running the endpoint until a signal ends it."""

import asyncio
import signal
import socket
from collections.abc import Callable, Sequence

from trainshed.core.reporter import Reporter
from trainshed.inference.app import App, Rules
from trainshed.inference.chain import Chain, Stage
from trainshed.inference.failure_log import FailureLog
from trainshed.system.http.server import SEND_TIMEOUT_S, HttpServer

_SPARE_CONNECTIONS = 4096  # beyond those in the queue; idle ones count too
_MIN_SEND_TIMEOUT_S = 5  # a short timeout is meant for the model, and a network may pause for longer


async def serve(
    stages: Sequence[Stage],
    listener: socket.socket,
    rules: Rules,
    on_ready: Callable[[], None],
    reporter: Reporter,
    *,
    is_direct: bool = False,
) -> None:
    """Load the model and serve it. At SIGTERM or Ctrl-C it answers what it has been asked, and returns.

    `is_direct` says that a request names one of the model's containers.
    """
    failures = FailureLog(reporter, [{"token": rules.token}, *(stage.deployment.variables for stage in stages)])
    chain = Chain(stages, Reporter.of_texts(failures.note_worker), is_direct=is_direct)
    timeout_s = sum(stage.limits.timeout_s for stage in stages)
    send_timeout_s = min(SEND_TIMEOUT_S, max(_MIN_SEND_TIMEOUT_S, timeout_s))
    app = App(chain, rules, failures)
    server = HttpServer(
        app,
        on_ready=on_ready,
        drain_s=round(2 * timeout_s) + 1,
        send_timeout_s=send_timeout_s,
        max_connections=rules.max_queue + _SPARE_CONNECTIONS,
        on_refusal=failures.note_refusal,
        direct_app=app.invoke_directly,
    )
    async with chain.running():
        chain.broken.add_done_callback(lambda _: server.stop())
        try:
            await server.serve([listener])
        finally:
            failures.end_period()
            _kill_at_next_signal(chain)


def _kill_at_next_signal(chain: Chain) -> None:
    """Let another SIGTERM or Ctrl-C cut short the time that containers have to stop."""
    loop = asyncio.get_running_loop()

    def on_signal(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(chain.kill_workers)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)

"""The server's end of one worker process."""

import asyncio
import json
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from trainshed.core import wire
from trainshed.inference.deployment import Deployment
from trainshed.inference.launcher import SHELL_SIGNALS, Launch

JSON = "application/json"

# As on SageMaker, an isolated model gets none.
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_CONFIG_FILE", "TRAINSHED_SERVER_KEY")
# The worker's program. It takes the working folder off the import path, where a model's file could hide a module.
_MAIN = (
    "import sys; sys.path[:] = filter(None, sys.path); from trainshed_job.serving.worker import serve; del sys; serve()"
)
_LONGEST_CAUSE = 500
_LAST_NAMED_SIGNAL = 31


class Request(NamedTuple):
    """One request, as a worker gets it."""

    method: str
    path: str
    content_type: str
    accept: str
    attributes: str  # SageMaker's custom attributes
    body: bytes


class Answer(NamedTuple):
    """The answer to one request."""

    status: int
    content_type: str
    body: bytes
    notes: Sequence[str] = ()  # on how the worker has read the request

    @classmethod
    def error(cls, status: int, text: str) -> Self:
        """An answer that gives `text` as its cause."""
        return cls(status, JSON, json.dumps({"error": text}).encode())

    @property
    def cause(self) -> str:
        """What an answer with an error status says has gone wrong, and where in the user's code."""
        text, place = self.text_and_place()
        return f"{text} ({place})" if place else text

    def text_and_place(self) -> tuple[str, str]:
        """The two parts of `cause`."""
        try:
            fields = json.loads(self.body)
            return str(fields["error"]), str(fields.get("place", ""))
        except (ValueError, KeyError, TypeError, RecursionError):  # a handler has answered in its own way
            return self.body[:_LONGEST_CAUSE].decode(errors="replace"), ""


class Worker(asyncio.Protocol):
    """A process that holds the model, and answers requests in the order asked.

    Its first answer, to no request, says whether the model has loaded. In both directions, a message is a line of
    JSON that ends with the bodies' lengths, and then the bodies.
    """

    def __init__(self, on_answer: Callable[[Answer], None]) -> None:
        self.on_answer = on_answer
        self._received = bytearray()

    async def start(self, deployment: Deployment, *, is_isolated: bool) -> None:
        """Start the process, and return before it has loaded the model. Raises OSError."""
        if is_isolated and not deployment.sandbox.has_namespaces:
            raise OSError("Network isolation needs namespaces. See `trainshed doctor`")
        ours, theirs = socket.socketpair()
        with theirs:
            launch = _launch(deployment, theirs.fileno(), is_isolated=is_isolated)
            self._process = await asyncio.create_subprocess_exec(
                *[sys.executable, "-P", "-m", "trainshed.inference.launcher"],
                stdin=asyncio.subprocess.PIPE,
                pass_fds=[launch.link],
                start_new_session=True,  # Ctrl-C is for the server, which lets the workers finish
            )
        assert self._process.stdin
        self._lifeline = self._process.stdin
        self._lifeline.write(wire.encode(launch))
        self._transport, _ = await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=ours)

    def send(self, group: Sequence[Request]) -> None:
        """Send requests that the worker may answer as one batch."""
        head = json.dumps([(*request[:-1], len(request.body)) for request in group]).encode()
        if not self._transport.is_closing():
            self._transport.write(b"".join([head, b"\n", *(request.body for request in group)]))

    def data_received(self, data: bytes) -> None:
        """Pass on each answer that has now come whole."""
        received = self._received
        received += data
        while (newline := received.find(b"\n")) >= 0:
            status, content_type, notes, length = json.loads(received[:newline])
            end = newline + 1 + length
            if len(received) < end:
                break
            body = bytes(received[newline + 1 : end])
            del received[:end]
            self.on_answer(Answer(status, content_type, body, notes))

    def kill(self) -> None:
        """Have the launcher end the worker, with all that it has started."""
        self._lifeline.close()

    async def ended(self) -> str:
        """Wait for the worker's end. Returns how it ended, as the end of a sentence."""
        status = await self._process.wait()
        for _ in range(100):  # what it said last may still be on its way
            if self._transport.is_closing():
                break
            await asyncio.sleep(0.01)
        self._transport.abort()
        self.kill()
        number = status - SHELL_SIGNALS if status > SHELL_SIGNALS else -status
        if 0 < number <= _LAST_NAMED_SIGNAL:
            return f"was killed by {signal.Signals(number).name}"
        return f"exited with code {status}"


def _launch(deployment: Deployment, link: int, *, is_isolated: bool) -> Launch:
    """What the launcher is told, for a worker that inherits the socket `link`."""
    variables = deployment.variables
    if is_isolated:
        variables = {name: value for name, value in variables.items() if name not in _CREDENTIALS}
    settings = {
        "handlers": deployment.handlers,
        "framework": deployment.framework,
        "saved_models": deployment.saved_models,
    }
    return Launch(
        sandbox=deployment.sandbox,
        runtime=deployment.runtime,
        argv=["python", "-c", _MAIN, str(link), json.dumps(settings)],
        variables=variables,
        import_path=deployment.import_path,
        model_folder=deployment.folder,
        tree=deployment.tree,
        link=link,
        is_isolated=is_isolated,
    )

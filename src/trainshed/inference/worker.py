"""The server's end of one worker process."""

import asyncio
import json
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from trainshed.inference.deployment import Deployment

JSON = "application/json"

# As on SageMaker, an isolated model gets none.
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_CONFIG_FILE", "TRAINSHED_SERVER_KEY")


class Request(NamedTuple):
    method: str
    path: str
    content_type: str
    accept: str
    attributes: str
    body: bytes


class Answer(NamedTuple):
    status: int
    content_type: str
    body: bytes

    @classmethod
    def error(cls, status: int, text: str) -> Self:
        return cls(status, JSON, json.dumps({"error": text}).encode())

    @property
    def cause(self) -> str:
        """Of an error."""
        try:
            return str(json.loads(self.body)["error"])
        except (ValueError, KeyError, TypeError):  # a handler has answered in its own way
            return self.body[:500].decode(errors="replace")


class Worker(asyncio.Protocol):
    """It answers in the order asked. Its first answer, to no request, says whether the model has loaded."""

    def __init__(self, on_answer: Callable[[Answer], None]) -> None:
        self.on_answer = on_answer
        self._received = bytearray()

    async def start(self, deployment: Deployment, *, is_isolated: bool) -> None:
        variables = deployment.variables
        if is_isolated:
            if not deployment.tree:
                raise OSError("Network isolation needs namespaces. See `trainshed doctor`")
            variables = {name: value for name, value in variables.items() if name not in _CREDENTIALS}
        ours, theirs = socket.socketpair()
        settings = {key: getattr(deployment, key) for key in ("handlers", "framework", "saved_models")}
        with theirs:
            link = str(theirs.fileno())
            launcher = [sys.executable, "-P", "-m", "trainshed.inference.launcher", link, deployment.folder]
            command = [deployment.python, "-c", _MAIN, link, json.dumps(settings)]
            self._process = await asyncio.create_subprocess_exec(
                *launcher,
                deployment.tree or "",
                "isolated" if is_isolated else "",
                *command,
                stdin=asyncio.subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the server, which lets the workers finish
            )
        assert self._process.stdin
        self._lifeline = self._process.stdin
        self._lifeline.write(json.dumps(variables).encode() + b"\n")
        self._transport, _ = await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=ours)

    def send(self, group: Sequence[Request]) -> None:
        head = json.dumps([(*request[:-1], len(request.body)) for request in group]).encode()
        if not self._transport.is_closing():
            self._transport.write(b"".join([head, b"\n", *(request.body for request in group)]))

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        while (newline := received.find(b"\n")) >= 0:
            status, content_type, length = json.loads(received[:newline])
            if len(received) < (end := newline + 1 + length):
                break
            body = bytes(received[newline + 1 : end])
            del received[:end]
            self.on_answer(Answer(status, content_type, body))

    def kill(self) -> None:
        self._lifeline.close()

    async def ended(self) -> str:
        """How, as the end of a sentence."""
        status = await self._process.wait()
        for _ in range(100):  # what it said last may still be on its way
            if self._transport.is_closing():
                break
            await asyncio.sleep(0.01)
        self._transport.abort()
        self.kill()
        number = status - 128 if status > 128 else -status
        return f"was killed by {signal.Signals(number).name}" if 0 < number < 32 else f"exited with code {status}"


# Without the working folder on the import path, where a model's file could stand in for a module.
_MAIN = (
    "import sys; sys.path[:] = filter(None, sys.path); from trainshed_job.serving.worker import serve; del sys; serve()"
)

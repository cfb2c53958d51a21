"""The server's end of a worker that calls handlers in the model's environment."""

import asyncio
import json
import socket
import struct
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from trainshed.inference.deployment import Deployment
from trainshed.inference.launch import Launcher
from trainshed.inference.worker import Answer, Request, Traits, launch_of

# The worker's program. It takes the working folder off the import path, where a model's file could hide a module.
_MAIN = (
    "import sys; sys.path[:] = filter(None, sys.path); from trainshed_job.serving.worker import serve; del sys; serve()"
)
_TEXTS_OF_A_REQUEST = 5  # its fields before the body
_ANSWER_HEAD = struct.Struct("<IIIQ")  # the status, and the lengths of the content type, the notes and the body
_READ_BYTES = 1 << 20


class HandlerWorker(asyncio.Protocol):
    """Trainshed's own worker, which calls handlers. `Worker` says what the methods do.

    Its first answer, to no request, says whether the model has loaded. `trainshed_job/serving/messages.py` describes
    the messages.
    """

    is_concurrent = False

    def __init__(self, on_load: Callable[[Traits | str], None], on_answer: Callable[[Request, Answer], None]) -> None:
        self._on_load = on_load
        self._on_answer = on_answer
        self._asked: deque[Request] = deque()
        self._received = bytearray()
        self._is_lost = False

    async def start(self, deployment: Deployment, *, is_isolated: bool) -> None:
        settings = {
            "handlers": deployment.handlers,
            "framework": deployment.framework,
            "saved_models": deployment.saved_models,
            "pip_turns": f"{deployment.tree}-pip-turns",
        }
        ours, theirs = socket.socketpair()
        with theirs:
            argv = ["python", "-c", _MAIN, str(theirs.fileno()), json.dumps(settings)]
            launch = launch_of(deployment, argv, theirs.fileno(), is_isolated=is_isolated)
            self._launcher = await Launcher.start(launch, deployment.output)
        self._spare_link = ours.dup()
        self._transport, _ = await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=ours)

    def send(self, group: Sequence[Request]) -> None:
        self._asked.extend(group)
        heads = [(*request[:_TEXTS_OF_A_REQUEST], len(request.body)) for request in group]
        if not self._transport.is_closing():
            self._transport.write(b"".join([json.dumps(heads).encode(), b"\n", *(request.body for request in group)]))

    def data_received(self, data: bytes) -> None:
        """Pass on each answer that has now come whole."""
        received = self._received
        received += data
        while len(received) >= _ANSWER_HEAD.size:
            status, type_bytes, notes_bytes, body_bytes = _ANSWER_HEAD.unpack_from(received)
            notes_start = _ANSWER_HEAD.size + type_bytes
            body_start = notes_start + notes_bytes
            end = body_start + body_bytes
            if len(received) < end:
                break
            content_type = received[_ANSWER_HEAD.size : notes_start].decode(errors="surrogatepass")
            notes = json.loads(received[notes_start:body_start]) if notes_bytes else ()
            answer = Answer(status, content_type, bytes(received[body_start:end]), notes)
            del received[:end]
            if self._asked:
                self._on_answer(self._asked.popleft(), answer)
            else:
                self._on_load(Traits(**json.loads(answer.body)) if status == 200 else answer.cause)

    def connection_lost(self, exc: Exception | None) -> None:
        """Read the worker's last answers, which the transport leaves unread if it has failed to write.

        Without them, the pool would blame the worker's end on a request that it has answered.
        """
        self._is_lost = True
        with self._spare_link, suppress(OSError):
            while data := self._spare_link.recv(_READ_BYTES, socket.MSG_DONTWAIT):
                self.data_received(data)

    def stop(self) -> None:
        self.kill()

    def kill(self) -> None:
        self._launcher.kill()

    async def ended(self) -> str:
        ending = await self._launcher.ended()
        for _ in range(100):  # what it said last may still be on its way
            if self._is_lost:
                break
            await asyncio.sleep(0.01)
        self._transport.abort()
        return ending

    def evidence(self, *, has_hung: bool) -> str:
        return ""

"""Receiving the bodies of requests in bounded memory, and noticing that a client has left."""

import asyncio
import tempfile
from pathlib import Path
from typing import IO, TypeVar

from starlette.types import Receive, Scope

from trainshed.core.errors import explain
from trainshed.core.text import size_text
from trainshed.system.http.connections import CANCEL_IF_CLIENT_LEAVES

T = TypeVar("T")

# Of all the unfinished bodies of one server together.
_MAX_BYTES_IN_MEMORY = 32 << 20
_MAX_BYTES_IN_ALL = 4 << 30

_SMALL_BYTES = 64 << 10  # a body up to this size is always taken, and stays in memory


class ClientLeftError(Exception):
    """The connection has closed, so there is nobody to answer."""


class BodyRefusedError(Exception):
    """A body is too large (413), or there is no room for it now (503)."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Bodies:
    """The bodies that one server is receiving. Once they take much memory together, further ones wait in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held_bytes = 0

    async def read(self, receive: Receive, declared_bytes: int, max_bytes: int) -> bytes:
        """Receive the whole body of a request, whose Content-Length is `declared_bytes`, or 0 if it has none."""
        _check_size(declared_bytes, max_bytes)
        chunks: list[bytes] = []
        file: IO[bytes] | None = None
        size = 0
        has_more = True
        try:
            while has_more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientLeftError
                has_more = message.get("more_body", False)
                # No other name holds the chunk, so that its memory is free once it is on the disk.
                chunks.append(message.pop("body", b""))
                size += len(chunks[-1])
                self._held_bytes += len(chunks[-1])
                _check_size(size, max_bytes)
                if file is None and size > _SMALL_BYTES and self._held_bytes > _MAX_BYTES_IN_MEMORY:
                    file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                if file is not None:
                    self._move_to_disk(chunks, file, max_bytes)
            if file is None:
                return b"".join(chunks)
            file.seek(0)
            return file.read()
        except OSError as error:
            raise BodyRefusedError(503, f"The body cannot be held in {self._folder}: {explain(error)}.") from None
        finally:
            self._held_bytes -= size
            if file is not None:
                file.close()

    def _move_to_disk(self, chunks: list[bytes], file: IO[bytes], max_bytes: int) -> None:
        if self._held_bytes > max(_MAX_BYTES_IN_ALL, max_bytes):
            raise BodyRefusedError(503, f"Unfinished uploads hold {size_text(self._held_bytes)} already.")
        file.writelines(chunks)
        chunks.clear()


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise BodyRefusedError(413, f"The body is over {max_bytes:,} bytes.")


async def while_client_waits(answer: asyncio.Future[T], scope: Scope) -> T:
    """Await `answer`, which is cancelled if the client leaves first. The request's body must have been read."""
    scope[CANCEL_IF_CLIENT_LEAVES](answer)
    try:
        return await answer
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task and task.cancelling():  # the server is ending
            raise
        raise ClientLeftError from None

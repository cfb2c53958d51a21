"""Receiving the bodies of requests in bounded memory, and noticing that a client has left."""

import asyncio
import tempfile
from pathlib import Path
from typing import IO, Any, TypeVar

from trainshed.core.errors import explain
from trainshed.core.text import size_text

T = TypeVar("T")

_MOST_IN_MEMORY = 32 << 20
_MOST_IN_ALL = 4 << 30
_SMALL_BYTES = 64 << 10  # a body up to this size is always taken, and stays in memory


class ClientLeftError(Exception):
    """The connection has closed, so there is nobody to answer."""


class BodyRefusedError(Exception):
    """A body is too large (413), or there is no room for it now (503)."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Bodies:
    """The bodies that one server is receiving. Once they take much memory together, further ones wait on the disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held_bytes = 0

    async def read(self, receive: Any, declared_bytes: int, most_bytes: int) -> bytes:
        """The whole body of a request, from ASGI's `receive`."""
        chunks: list[bytes] = []
        file: IO[bytes] | None = None
        size, is_more = 0, True
        try:
            while is_more and max(size, declared_bytes) <= most_bytes:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientLeftError
                is_more = message.get("more_body", False)
                chunks.append(message.pop("body", b""))
                size += len(chunks[-1])
                self._held_bytes += len(chunks[-1])
                if file or (size > _SMALL_BYTES and self._held_bytes > _MOST_IN_MEMORY):
                    file = file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                    self._move_to_disk(chunks, file, most_bytes)
            if max(size, declared_bytes) > most_bytes:
                raise BodyRefusedError(413, f"The body is over {most_bytes:,} bytes.")
            if not file:
                return b"".join(chunks)
            file.seek(0)
            return file.read()
        except OSError as error:
            raise BodyRefusedError(503, f"The body cannot be held in {self._folder}: {explain(error)}.") from None
        finally:
            self._held_bytes -= size
            if file:
                file.close()

    def _move_to_disk(self, chunks: list[bytes], file: IO[bytes], most_bytes: int) -> None:
        if self._held_bytes > max(_MOST_IN_ALL, most_bytes):
            raise BodyRefusedError(503, f"Unfinished uploads hold {size_text(self._held_bytes)} already.")
        file.writelines(chunks)
        chunks.clear()


async def while_client_waits(answer: asyncio.Future[T], receive: Any) -> T:
    """Await `answer`, which is cancelled if the client leaves first. The request's body must have been read."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        answer.cancel()

    watching = asyncio.create_task(watch())
    try:
        return await answer
    except asyncio.CancelledError:
        if watching.done():
            raise ClientLeftError from None
        raise
    finally:
        watching.cancel()

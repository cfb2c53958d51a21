"""Bodies on their way in: checked against what the client has declared, and written as they come."""

import base64
import hashlib
import os
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from anyio.to_thread import run_sync
from starlette.requests import Request

from trainshed.aws_api import signatures
from trainshed.aws_api.s3 import transfers
from trainshed.aws_api.s3.store import Part
from trainshed.operations.refusals import ApiError
from trainshed.system.files import sync

_MAX_BODY_BYTES = 5 << 30  # S3's limit for one request


class Digests:
    """The checksums of a body. Besides the MD5, only those that its headers declare are computed."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self.md5 = hashlib.md5(usedforsecurity=False)
        self._headers = headers
        self._signed = headers.get("x-amz-content-sha256", signatures.UNSIGNED)
        self._sha256 = hashlib.sha256()
        self._crc32 = 0

    def update(self, block: bytes) -> None:
        self.md5.update(block)
        if self._signed != signatures.UNSIGNED or "x-amz-checksum-sha256" in self._headers:
            self._sha256.update(block)
        if "x-amz-checksum-crc32" in self._headers:
            self._crc32 = zlib.crc32(block, self._crc32)

    def check(self) -> None:
        """Refuse the body, now that it is whole, if it differs from what its headers declare."""
        if self._signed not in (signatures.UNSIGNED, self._sha256.hexdigest()):
            raise ApiError("XAmzContentSHA256Mismatch", "The body is not the one that was signed.")
        digests = {
            "content-md5": self.md5.digest(),
            "x-amz-checksum-sha256": self._sha256.digest(),
            "x-amz-checksum-crc32": self._crc32.to_bytes(4),
        }
        for header in digests.keys() & self._headers.keys():
            if base64.b64encode(digests[header]).decode() != self._headers[header]:
                raise ApiError("BadDigest", f"The body does not match its {header}.")


def check_encoding(request: Request) -> None:
    """Refuse a body that is signed chunk by chunk."""
    if signatures.declared_hash(request).startswith("STREAMING"):
        raise ApiError("NotImplemented", "A body in aws-chunked encoding is not supported by Trainshed.", 501)


async def blocks_of(request: Request) -> AsyncIterator[bytes]:
    """A request's body, in blocks that are large enough to be worth a thread's turn."""
    too_large = ApiError("EntityTooLarge", "One request can hold up to 5 GiB. Upload more in parts.")
    if int(request.headers.get("content-length", 0)) > _MAX_BODY_BYTES:
        raise too_large
    chunks: list[bytes] = []
    held_bytes = 0
    total_bytes = 0
    with transfers.counted():
        async for chunk in request.stream():
            chunks.append(chunk)
            held_bytes += len(chunk)
            total_bytes += len(chunk)
            if total_bytes > _MAX_BODY_BYTES:
                raise too_large
            if held_bytes >= transfers.block_bytes():
                yield b"".join(chunks)
                chunks.clear()
                held_bytes = 0
    yield b"".join(chunks)


@asynccontextmanager
async def received(blocks: AsyncIterator[bytes], digests: Digests, folder: Path) -> AsyncIterator[Part]:
    """Write a body to a new file in `folder`, and check it. The file is deleted again if the caller raises."""

    def write(block: bytes) -> None:
        digests.update(block)
        file.write(block)

    def finish() -> None:
        file.flush()
        os.fsync(file.fileno())
        sync(folder.resolve())

    path = folder / os.urandom(16).hex()
    try:
        with path.open("xb") as file:
            async for block in blocks:
                await run_sync(write, block)
            digests.check()
            await run_sync(finish)
            part = Part(path.name, file.tell(), digests.md5.hexdigest())
        yield part
    except Exception:  # not at a cancellation, when the index may have taken it; the next start sweeps
        path.unlink(missing_ok=True)
        raise

"""Reading a layer's archive once, from start to end, while its digest is computed."""

import gzip
import lzma
import os
import re
import sys
import tarfile
import zlib
from collections.abc import Callable
from io import BufferedReader
from typing import IO, cast

from isal import igzip, isal_zlib

from trainshed.images.digests import Checker
from trainshed.images.errors import ImageError
from trainshed.storage import tar_reader

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 1 << 20
# What reading a damaged archive raises
DAMAGE: tuple[type[Exception], ...] = (
    tarfile.TarError,
    EOFError,
    zlib.error,
    cast(type[Exception], isal_zlib.error),
    gzip.BadGzipFile,
    lzma.LZMAError,
    zstd.ZstdError,
)

_ZSTD_START = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # a frame, or one that is skipped
_LONGEST_START = 4
_MAX_PADDING_BYTES = 2 * tarfile.BLOCKSIZE


def decompressed(file: BufferedReader) -> IO[bytes]:
    """A file's content, decompressed as its first bytes call for. Media types are often wrong about that."""
    start = file.peek(_LONGEST_START)
    if _ZSTD_START.match(start):
        return cast(IO[bytes], zstd.ZstdFile(file))
    if start.startswith(tar_reader.GZIP_START):
        return cast(IO[bytes], igzip.IGzipFile(fileobj=file))  # type: ignore[no-untyped-call]
    return tar_reader.decompressed(file)


def position_counter(file: BufferedReader, on_bytes: Callable[[int], None]) -> Callable[..., None]:
    """A function that tells `on_bytes` how far the file has been read since its last call."""
    counted = 0

    def count(*_: object) -> None:
        nonlocal counted
        position = file.tell()
        on_bytes(position - counted)
        counted = position

    return count


class LayerStream:
    """A layer's plain tar archive, for `tar_reader`. It seeks only forwards, so every byte counts in the digest."""

    def __init__(self, file: BufferedReader, diff_id: str, on_bytes: Callable[[int], None]) -> None:
        self._stream = decompressed(file)
        self._checker = Checker(diff_id)
        self._count = position_counter(file, on_bytes)
        self._position = 0
        self._padding_bytes = 0

    @property
    def has_ended_early(self) -> bool:
        """Whether anything past the end has been read."""
        return self._padding_bytes > 0

    def read(self, size: int) -> bytes:
        """Read on. Some builders leave out an archive's last padding, which Docker accepts, so it is made up."""
        data = self._stream.read(size)
        self._checker.add(data)
        self._count()
        padding = min(size - len(data), _MAX_PADDING_BYTES - self._padding_bytes)
        self._padding_bytes += padding
        self._position += len(data) + padding
        return data + bytes(padding)

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        goal = self._position + offset if whence == os.SEEK_CUR else offset
        if goal < self._position:
            raise tarfile.ReadError("its entries overlap")
        while self._position < goal:
            if not self.read(min(goal - self._position, BLOCK_BYTES)):
                break
        return self._position

    def verify(self) -> None:
        """Raise `ImageError` unless the archive has been read to its end, and has its diff id."""
        if self._stream.read(1):
            raise ImageError("it goes on long after its last entry")
        self._checker.verify()

"""The bytes of one epoch of a Pipe channel."""

import errno
import io
import json
import os
import struct
import sys
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from isal import igzip, isal_zlib

from trainshed.channels.catalog import Catalog, Item
from trainshed.core.spec import Channel
from trainshed.storage.transfers.blobs import Blob, Part, StorageError
from trainshed.storage.transfers.parallel import ahead

_CHUNK_BYTES = 1 << 20
_PART_BYTES = 4 << 20
_READ_AHEAD_BYTES = 64 << 20
_MAX_SPLICE_BYTES = 1 << 30

# A RecordIO part is the magic number, a word that holds a flag above the length, the data, and padding to 4 bytes.
_RECORDIO_MAGIC = 0xCED7230A
_RECORDIO_LENGTH_BITS = 29
_LONGEST_RECORDIO_PART = (1 << _RECORDIO_LENGTH_BITS) - 4
_RECORDIO_FLAGS = {(True, True): 0, (True, False): 1, (False, False): 2, (False, True): 3}  # by (is first, is last)

_SAMPLED_FILES = 100
_LISTED_FROM_BYTES = 16 << 20  # a reader pays some milliseconds for each file that it opens itself
_KEPT_LISTINGS = 1000  # a reader takes its epoch's at once, but may have many rivals


class Listings:
    """Where an epoch is just large local files, their paths are offered too, for a script that prefers them."""

    def __init__(self, folder: Path, channel: Channel, items: Sequence[Item]) -> None:
        self._folder = folder
        is_unaltered = channel.compression == "None" and channel.record_wrapper == "None"
        self._is_offered = is_unaltered and _are_large_and_local(items)
        if self._is_offered:
            folder.mkdir(parents=True)

    def write(self, epoch: int, items: Sequence[Item]) -> None:
        """Offer the paths of an epoch's files, as JSON in a file that is named by the epoch's number."""
        if self._is_offered:
            paths = [part.location for item in items for part in item.parts if isinstance(part, Blob)]
            (self._folder / str(epoch)).write_text(json.dumps(paths))
            (self._folder / str(epoch - _KEPT_LISTINGS)).unlink(missing_ok=True)


def _are_large_and_local(items: Sequence[Item]) -> bool:
    """Whether all the items are local files, and large on the average of a sample."""
    parts = [part for item in items for part in item.parts]
    paths = [part.location for part in parts if isinstance(part, Blob) and not part.is_remote]
    if len(paths) != len(parts):
        return False
    step = len(paths) // _SAMPLED_FILES + 1
    sample = paths[::step]
    return sum(map(os.path.getsize, sample)) >= _LISTED_FROM_BYTES * len(sample)


class Stream:
    """Writes items to a descriptor. `scratch` is a folder for objects whose length must be known before they go."""

    def __init__(self, channel: Channel, catalog: Catalog, target: int, scratch: str) -> None:
        self._unpacks = channel.compression == "Gzip"
        self._wraps = channel.record_wrapper == "RecordIO"
        self._catalog = catalog
        self._target = target
        self._scratch = scratch
        self._can_splice = sys.platform == "linux"

    def send(self, items: Sequence[Item]) -> None:
        """Write one epoch. Raises BrokenPipeError if the reader closes its end first."""
        with closing(self._read_ahead(items)) as fetched:
            for part in (part for item in items for part in item.parts):
                if isinstance(part, bytes):
                    self._frame(io.BytesIO(part), len(part), "a value")
                elif part.is_remote:
                    pieces = (next(fetched) for _ in part.parts(_PART_BYTES))
                    self._send_object(PieceReader(pieces), part.size, part.location)
                else:
                    with open(part.location, "rb", buffering=0) as file:
                        self._send_object(file, os.fstat(file.fileno()).st_size, part.location)

    def _read_ahead(self, items: Sequence[Item]) -> Generator[bytes, None, None]:
        """The pieces of all the items' objects in S3, in order, each fetched before it is asked for."""

        def read(part: Part) -> bytes:
            return self._catalog.s3.read(part)

        blobs = (part for item in items for part in item.parts if isinstance(part, Blob) and part.is_remote)
        parts = (part for blob in blobs for part in blob.parts(_PART_BYTES))
        return ahead(read, parts, lambda part: part.end - part.start, _READ_AHEAD_BYTES)

    def _send_object(self, source: Any, size: int, location: str) -> None:
        """Write a file or an object, unpacked if the channel says so. A record's length goes before its data."""
        if not self._unpacks:
            self._frame(source, size, location)
        elif not self._wraps:
            for chunk in unpacked(source, location):
                self._write(chunk)
        else:
            with tempfile.SpooledTemporaryFile(_PART_BYTES, dir=self._scratch) as whole:
                for chunk in unpacked(source, location):
                    whole.write(chunk)
                unpacked_size = whole.tell()
                whole.seek(0)
                self._frame(whole, unpacked_size, location)

    def _frame(self, source: Any, size: int, location: str) -> None:
        """Write `size` bytes, as one RecordIO record if the channel says so."""
        if not self._wraps:
            self._copy(source, size, location)
            return
        for start in range(0, size or 1, _LONGEST_RECORDIO_PART):  # an empty record has one part too
            length = min(size - start, _LONGEST_RECORDIO_PART)
            is_first = start == 0
            is_last = start + length == size
            flag = _RECORDIO_FLAGS[is_first, is_last]
            self._write(struct.pack("<II", _RECORDIO_MAGIC, (flag << _RECORDIO_LENGTH_BITS) | length))
            self._copy(source, length, location)
            self._write(bytes(-length % 4))

    def _copy(self, source: Any, count: int, location: str) -> None:
        while count:
            moved = self._splice(source, count)
            if moved is None:
                moved = self._write(source.read(min(count, _CHUNK_BYTES)))
            if not moved:
                raise StorageError(f"{location} became shorter while it was being read")
            count -= moved

    def _splice(self, source: Any, count: int) -> int | None:
        """Hand the pipe the file's own pages, with no copy. None where that cannot be done."""
        if self._can_splice and type(source) is io.FileIO:
            try:
                return os.splice(source.fileno(), self._target, min(count, _MAX_SPLICE_BYTES))
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EPERM):
                    error.filename = source.name
                    raise
                self._can_splice = False
        return None

    def _write(self, data: bytes | memoryview) -> int:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._target, rest) :]
        return len(data)


class PieceReader:
    """Reads a series of pieces as one file."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def read(self, size: int) -> memoryview:
        if not self._rest:
            self._rest = memoryview(next(self._pieces, b""))
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def readinto(self, buffer: memoryview) -> int:
        taken = self.read(len(buffer))
        buffer[: len(taken)] = taken
        return len(taken)


def unpacked(source: Any, location: str) -> Iterator[bytes]:
    """The content of a gzip file, in chunks."""

    try:
        with igzip.IGzipFile(fileobj=source, mode="rb") as file:  # type: ignore[no-untyped-call]
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
    except (igzip.BadGzipFile, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise StorageError(f'{location} is not whole gzip data ({error}), and compression is "Gzip"') from None

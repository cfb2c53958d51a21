"""An epoch of local TFRecords as stretches of its files, for a reader that is quicker than ours but names no record.

Only the lengths are looked at here. Whatever is amiss is left to the parser, which takes up the stream from there.
"""

from __future__ import annotations

import io
import mmap
import os
import struct
from typing import Any, Iterator, NamedTuple, NoReturn, Sequence

from trainshed_job.pipes import framing

_STRETCH_BYTES = 64 << 20
_length_at = struct.Struct("<Q").unpack_from
# How many records each file has that was read to its end, by its path, size and time of change.
_record_counts: dict[tuple[str, int, int], int] = {}
_faulty: set[str] = set()  # the files in which the other reader has met a fault


class Stretch(NamedTuple):
    """A run of whole records within one file."""

    path: str
    offset: int
    records: int
    # Its place in the epoch's stream, for errors:
    title: str
    records_before: int
    bytes_before: int


def stretches(paths: Sequence[str], title: str) -> Iterator[Stretch | str | list[bytes]]:
    """The epoch of these files, as pieces of three kinds. Each must be read before the next is asked for.

    A piece is usually a `Stretch`. A file that was read whole before is given as its path. From the first record
    that does not lie within one file, the records themselves are given, in blocks.
    """
    records = 0  # in the stream so far
    position = 0  # of this file in the stream
    for index, path in enumerate(paths):
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            version = (path, status.st_size, status.st_ctime_ns)
            offset = 0
            records_before = records
            if version in _record_counts and path not in _faulty:
                yield path
                offset = status.st_size
                records += _record_counts[version]
            while offset < status.st_size:
                count, length = _walk(file.fileno(), offset, status.st_size)
                stretch = Stretch(path, offset, count, title, records, position + offset)
                if not count:
                    yield from _parsed(paths[index:], stretch)
                    return
                yield stretch
                offset += length
                records += count
        _record_counts[version] = records - records_before
        position += offset


def explain(stretch: Stretch) -> NoReturn:
    """Raise for whatever kept the other reader from the end of this stretch."""
    _faulty.add(stretch.path)
    seen = 0
    for block in _parsed([stretch.path], stretch):
        seen += len(block)
        if seen >= stretch.records:
            break
    raise framing.RecordError(f"{stretch.title}: {stretch.path} changed, or could not be read, during the epoch.")


def _walk(descriptor: int, offset: int, size: int) -> tuple[int, int]:
    """How many whole records the next stretch has, and their bytes."""
    skipped = offset % mmap.ALLOCATIONGRANULARITY  # a mapping must begin at a multiple of it
    end = skipped + min(size - offset, _STRETCH_BYTES)
    try:
        data = mmap.mmap(descriptor, end, access=mmap.ACCESS_READ, offset=offset - skipped)
    except (OSError, ValueError):
        return 0, 0
    with data:
        data.madvise(mmap.MADV_SEQUENTIAL)  # so this is also the read-ahead
        count = 0
        start = skipped
        # A record has 12 bytes before its data and 4 after. Names for those would slow this loop.
        while start + 12 <= end:
            following = start + 16 + _length_at(data, start)[0]
            if following > end:
                break
            count += 1
            start = following
    return count, start - skipped


def _parsed(paths: Sequence[str], start: Stretch) -> Iterator[list[bytes]]:
    """Our own parser's blocks, from the beginning of a stretch in the first file to the end of the last."""
    parser = framing.PARSERS["TFRecord"](_JoinedFiles(paths, start.offset), start.title, 0)
    parser.begin_at(start.records_before, start.bytes_before)
    return parser.blocks()


class _JoinedFiles(io.RawIOBase):
    """Several files as one stream, which begins at an offset in the first."""

    def __init__(self, paths: Sequence[str], offset: int) -> None:
        self._paths = paths
        self._index = 0
        self._offset = offset

    def readinto(self, buffer: Any) -> int:
        while self._index < len(self._paths):
            with open(self._paths[self._index], "rb", buffering=0) as file:
                file.seek(self._offset)
                count = file.readinto(buffer)
                if count:
                    self._offset += count
                    return count
            self._index += 1
            self._offset = 0
        return 0

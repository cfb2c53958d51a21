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
_sound: dict[tuple[str, int, int], int] = {}  # how many records a file has, by its path, size and time of change
_faulty: set[str] = set()


class Stretch(NamedTuple):
    path: str
    offset: int
    records: int
    title: str  # the rest is its place in the stream, for errors
    records_before: int
    bytes_before: int


def stretches(paths: Sequence[str], title: str) -> Iterator[Stretch | str | list[bytes]]:
    """Each must be read before the next is asked for. A file that was read whole before is given as its path.

    From the first record that does not lie within one file, the records themselves are given, in blocks.
    """
    records = position = 0
    for index, path in enumerate(paths):
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            version, offset, before = (path, status.st_size, status.st_ctime_ns), 0, records
            if version in _sound and path not in _faulty:
                yield path
                offset, records = status.st_size, records + _sound[version]
            while offset < status.st_size:
                count, length = _walk(file.fileno(), offset, status.st_size)
                stretch = Stretch(path, offset, count, title, records, position + offset)
                if not count:
                    yield from _parsed(paths[index:], stretch)
                    return
                yield stretch
                offset, records = offset + length, records + count
        _sound[version], position = records - before, position + offset


def explain(stretch: Stretch) -> NoReturn:
    """Raise for whatever kept the other reader from the end of this stretch."""
    _faulty.add(stretch.path)
    seen = 0
    for block in _parsed([stretch.path], stretch):
        if (seen := seen + len(block)) >= stretch.records:
            break
    raise framing.RecordError(f"{stretch.title}: {stretch.path} changed, or could not be read, during the epoch.")


def _walk(descriptor: int, offset: int, size: int) -> tuple[int, int]:
    """How many whole records the next stretch has, and their bytes."""
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    end = skipped + min(size - offset, _STRETCH_BYTES)
    try:
        data = mmap.mmap(descriptor, end, access=mmap.ACCESS_READ, offset=offset - skipped)
    except (OSError, ValueError):
        return 0, 0
    with data:
        data.madvise(mmap.MADV_SEQUENTIAL)  # so this is also the read-ahead
        count, start = 0, skipped
        while start + 12 <= end and (following := start + 16 + _length_at(data, start)[0]) <= end:
            count, start = count + 1, following
    return count, start - skipped


def _parsed(paths: Sequence[str], start: Stretch) -> Iterator[list[bytes]]:
    parser = framing.PARSERS["TFRecord"](_Joined(paths, start.offset), start.title, 0)
    parser.begin_at(start.records_before, start.bytes_before)
    return parser.blocks()


class _Joined(io.RawIOBase):
    def __init__(self, paths: Sequence[str], offset: int) -> None:
        self._paths, self._index, self._offset = paths, 0, offset

    def readinto(self, buffer: Any) -> int:
        while self._index < len(self._paths):
            with open(self._paths[self._index], "rb", buffering=0) as file:
                file.seek(self._offset)
                if count := file.readinto(buffer):
                    self._offset += count
                    return count
            self._index, self._offset = self._index + 1, 0
        return 0

"""Cutting a stream into TFRecord, RecordIO or TextLine records, a block of them at a time."""

from __future__ import annotations

import itertools
import struct
import sys
from typing import Any, Iterator

from trainshed_job.pipes.window import Window

MAX_RECORD_BYTES = 1 << 30

_RECORDIO_MAGIC = 0xCED7230A
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_length_at = struct.Struct("<Q").unpack_from
_header_at = struct.Struct("<II").unpack_from


class RecordError(ValueError):
    """A record is corrupt or cut short."""


class _Parser:
    """All records before a fault are given out before it is raised."""

    def __init__(self, source: Any, title: str, max_skips: int) -> None:
        self._window = Window(source)
        self._title = title
        self._max_skips = max_skips
        self._passed = 0  # records, skipped ones included

    def blocks(self) -> Iterator[list[bytes]]:
        raise NotImplementedError

    def begin_at(self, records: int, offset: int) -> None:
        """Count from here, since the source is the rest of a stream."""
        self._passed, self._window.offset = records, offset

    def _place(self, start: int) -> str:
        return f"{self._title}: record {self._passed + 1}, at byte {self._window.offset + start},"

    def _error(self, start: int, fault: str) -> RecordError:
        first = self._window.data[start : min(start + 4, self._window.size)]
        if first.startswith(b"\x1f\x8b\x08"):
            fault += '. It looks like gzip data: give the channel compression = "Gzip"'
        elif first == struct.pack("<I", _RECORDIO_MAGIC) and not isinstance(self, _RecordIO):
            fault += '. It looks like record_format="RecordIO"'
        return RecordError(f"{self._place(start)} {fault}.")

    def _too_long(self, start: int, length: int) -> RecordError:
        return self._error(start, f"has {length:,} bytes or more, and a record may have {MAX_RECORD_BYTES:,}")

    def _truncated(self) -> RecordError:
        return self._error(0, f"is truncated: the stream ends at byte {self._window.offset + self._window.size}")


class _TFRecord(_Parser):
    _skips = 0  # in a row

    def blocks(self) -> Iterator[list[bytes]]:
        from trainshed_job.pipes.checksums import Verifier

        window, self._verifier = self._window, Verifier()
        start, needed = 0, 12
        while window.advance(start, needed):
            data, size, start = window.data, window.size, 0
            records, bounds = [], [0]
            while start + 12 <= size and (end := start + 16 + _length_at(data, start)[0]) <= size:
                records.append(data[start + 12 : end - 4])
                bounds.append(start := end)
            yield from self._verified(records, bounds)
            needed = 12 if start + 12 > size else self._checked_length(start) + 16
        if window.size:
            raise self._truncated()

    def _verified(self, records: list[bytes], bounds: list[int]) -> Iterator[list[bytes]]:
        done = 0
        for index in itertools.chain(self._verifier.damaged(self._window.data, bounds), [len(records)]):
            if index > done:
                self._passed, self._skips = self._passed + index - done, 0
                yield records[done:index]
            if index < len(records):
                self._skip(bounds[index])
            done = index + 1

    def _skip(self, start: int) -> None:
        self._checked_length(start)  # if that is wrong, nobody knows where the next record is
        self._skips += 1
        if self._skips > self._max_skips:
            excess = f", as were the {self._max_skips} before it" if self._max_skips else ""
            raise self._error(start, f"is corrupt (the checksum of its data is wrong){excess}")
        print(f"trainshed: warning: {self._place(start)} is corrupt, and was skipped", file=sys.stderr)
        self._passed += 1

    def _checked_length(self, start: int) -> int:
        if not self._verifier.has_sound_length(self._window.data, start):
            raise self._error(start, "is corrupt, or no TFRecord (the checksum of its length is wrong)")
        if (length := _length_at(self._window.data, start)[0]) > MAX_RECORD_BYTES:
            raise self._too_long(start, length)
        return length


class _RecordIO(_Parser):
    def blocks(self) -> Iterator[list[bytes]]:
        window = self._window
        self._joined: bytearray | None = None  # the parts so far of a record that has several
        start, needed = 0, 8
        while window.advance(start, needed):
            records: list[bytes] = []
            start, needed, fault = self._parse(records, window.size)
            yield from self._counted(records)
            if fault:
                raise self._error(start, fault)
        if window.size >= 8:  # only the last record's padding may be missing
            records = []
            if window.size < 8 + (_header_at(window.data)[1] & 0x1FFFFFFF):
                raise self._truncated()
            _, _, fault = self._parse(records, needed)
            if fault:
                raise self._error(0, fault)
            yield from self._counted(records)
        if 0 < window.size < 8 or self._joined is not None:
            raise self._truncated()

    def _counted(self, records: list[bytes]) -> Iterator[list[bytes]]:
        self._passed += len(records)
        if records:
            yield records

    def _parse(self, records: list[bytes], size: int) -> tuple[int, int, str | None]:
        """Returns where it stopped, how many bytes it needs from there, and any fault that stopped it."""
        data, start = self._window.data, 0
        while start + 8 <= size:
            magic, word = _header_at(data, start)
            if magic != _RECORDIO_MAGIC:
                return start, 0, f"is corrupt, or no RecordIO (its magic number is {magic:#010x})"
            flag, length = word >> 29, word & 0x1FFFFFFF
            if (end := start + 8 + (length + 3 & ~3)) > size:
                return start, end - start, None
            payload = data[start + 8 : start + 8 + length]
            if flag == _WHOLE and self._joined is None:
                records.append(payload)
            elif fault := self._join(flag, payload, records):
                return start, 0, fault
            start = end
        return start, 8, None

    def _join(self, flag: int, payload: bytes, records: list[bytes]) -> str | None:
        if flag not in ((_FIRST,) if self._joined is None else (_MIDDLE, _LAST)):
            return f"is corrupt (a part with flag {flag} is out of place)"
        self._joined = self._joined or bytearray()
        if len(self._joined) + len(payload) > MAX_RECORD_BYTES:
            return f"has more than the {MAX_RECORD_BYTES:,} bytes that a record may have"
        self._joined += payload
        if flag == _LAST:
            records.append(bytes(self._joined))
            self._joined = None
        return None


class _TextLine(_Parser):
    def blocks(self) -> Iterator[list[bytes]]:
        window = self._window
        start, needed = 0, 1
        while True:
            has_more = window.advance(start, needed)
            start = window.data.rfind(b"\n", 0, window.size) + 1
            if start:
                lines = window.data[: start - 1].split(b"\n")
                self._passed += len(lines)
                yield lines
            if (rest := window.size - start) > MAX_RECORD_BYTES:
                raise self._too_long(start, rest)
            if not has_more:
                break
            needed = rest + 1 + (rest >> 20 << 19)  # a long line is searched ever more rarely
        if rest:
            yield [window.data[start : window.size]]


PARSERS = {"RecordIO": _RecordIO, "TFRecord": _TFRecord, "TextLine": _TextLine}


def check_format(record_format: str, max_skips: int) -> None:
    if record_format not in PARSERS:
        raise ValueError(f"record_format must be one of {', '.join(PARSERS)}, not {record_format!r}.")
    if max_skips > 0 and record_format != "TFRecord":
        raise ValueError('max_corrupted_records_to_skip is only for record_format="TFRecord".')


def read_records(file: Any, record_format: str = "RecordIO", max_corrupted_records_to_skip: int = 0) -> Iterator[bytes]:
    """The records of any file that is open for reading bytes."""
    check_format(record_format, max_corrupted_records_to_skip)
    parser = PARSERS[record_format](file, str(getattr(file, "name", "The file")), max_corrupted_records_to_skip)
    return itertools.chain.from_iterable(parser.blocks())

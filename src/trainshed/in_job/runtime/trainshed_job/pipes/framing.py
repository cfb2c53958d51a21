"""Cuts a stream into TFRecord, RecordIO or TextLine records, a block of them at a time.

A TFRecord is 8 bytes of length, 4 of the length's checksum, the data, and 4 of the data's checksum. A RecordIO part
is 4 bytes of magic number, 4 that hold a flag of 3 bits and a length of 29, and the data, padded to a multiple of
4. A record may be split over several such parts.

A `Scanner` takes the ordinary records at the start of each window, and the parsers here take the rest. Their loops
spell these numbers out, since looking up a name would slow them.
"""

from __future__ import annotations

import itertools
import struct
import sys
from typing import Any, Iterator

from trainshed_job.pipes.blocks import Block
from trainshed_job.pipes.scanner import Scanner
from trainshed_job.pipes.window import Window

MAX_RECORD_BYTES = 1 << 30

_TFRECORD_HEADER_BYTES = 12
_TFRECORD_OVERHEAD_BYTES = 16
_RECORDIO_HEADER_BYTES = 8
_RECORDIO_LENGTH_MASK = 0x1FFFFFFF
_RECORDIO_MAGIC = 0xCED7230A
_GZIP_MAGIC = b"\x1f\x8b\x08"
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)  # RecordIO's flag: which part of its record a part is
_length_at = struct.Struct("<Q").unpack_from
_header_at = struct.Struct("<II").unpack_from


class RecordError(ValueError):
    """A record is corrupt or cut short."""


class _Parser:
    """The base of the parsers. All records before a fault are given out before it is raised.

    `title` names the stream in messages. A `start`, here and in the subclasses, is a record's place in the window.
    """

    def __init__(self, source: Any, title: str, max_skips: int) -> None:
        self._window = Window(source)
        self._title = title
        self._max_skips = max_skips
        self._passed = 0  # records, skipped ones included

    def blocks(self) -> Iterator[Block]:
        """The stream's records. Each block must be read before the next is asked for."""
        raise NotImplementedError

    def _counted(self, records: Block) -> Iterator[Block]:
        """Count the records as passed, and give them as one block unless there are none."""
        self._passed += len(records)
        if records:
            yield records

    def _place(self, start: int) -> str:
        """The opening of a message about the next record."""
        return f"{self._title}: record {self._passed + 1}, at byte {self._window.offset + start},"

    def _error(self, start: int, fault: str) -> RecordError:
        """The error for the next record, with a hint if its first bytes are those of another format."""
        first = self._window.data[start : min(start + 4, self._window.size)]
        if first.startswith(_GZIP_MAGIC):
            fault += '. It looks like gzip data: give the channel compression = "Gzip"'
        elif first == struct.pack("<I", _RECORDIO_MAGIC) and not isinstance(self, _RecordIO):
            fault += '. It looks like record_format="RecordIO"'
        return RecordError(f"{self._place(start)} {fault}.")

    def _too_long(self, start: int, length: int) -> RecordError:
        return self._error(start, f"has {length:,} bytes or more, and a record may have {MAX_RECORD_BYTES:,}")

    def _truncated(self) -> RecordError:
        return self._error(0, f"is truncated: the stream ends at byte {self._window.offset + self._window.size}")


class _TFRecord(_Parser):
    """Parses TFRecords, and verifies their checksums a block at a time."""

    _skips = 0  # in a row

    def blocks(self) -> Iterator[Block]:
        from trainshed_job.pipes.checksums import Verifier  # the other formats need no NumPy

        self._verifier = Verifier()
        scanner = Scanner("TFRecord")
        window = self._window
        start = 0
        needed = _TFRECORD_HEADER_BYTES
        while window.advance(start, needed):
            scanned, start = scanner.scan(window)
            if scanned:
                self._skips = 0
            yield from self._counted(scanned)
            data = window.data
            size = window.size
            records = []
            bounds = [start]
            while start + 12 <= size:
                end = start + 16 + _length_at(data, start)[0]
                if end > size:
                    break
                records.append(data[start + 12 : end - 4])
                bounds.append(end)
                start = end
            if records:
                yield from self._verified(records, bounds)
            if start + _TFRECORD_HEADER_BYTES > size:
                needed = _TFRECORD_HEADER_BYTES
            else:
                needed = self._checked_length(start) + _TFRECORD_OVERHEAD_BYTES
        if window.size:
            raise self._truncated()

    def _verified(self, records: list[bytes], bounds: list[int]) -> Iterator[Block]:
        """The runs of sound records. Each damaged record between them is skipped, or raises."""
        done = 0
        for index in itertools.chain(self._verifier.damaged(self._window.data, bounds), [len(records)]):
            if index > done:
                self._passed += index - done
                self._skips = 0
                yield records[done:index]
            if index < len(records):
                self._skip(bounds[index])
            done = index + 1

    def _skip(self, start: int) -> None:
        """Pass over a damaged record with a warning. Raises if too many in a row have been damaged."""
        self._checked_length(start)  # if that is wrong, nobody knows where the next record is
        self._skips += 1
        if self._skips > self._max_skips:
            excess = f", as were the {self._max_skips} before it" if self._max_skips else ""
            raise self._error(start, f"is corrupt (the checksum of its data is wrong){excess}")
        print(f"trainshed: warning: {self._place(start)} is corrupt, and was skipped", file=sys.stderr)
        self._passed += 1

    def _checked_length(self, start: int) -> int:
        """The length of the record's data. Raises if its checksum is wrong, or it is too large."""
        if not self._verifier.has_sound_length(self._window.data, start):
            raise self._error(start, "is corrupt, or no TFRecord (the checksum of its length is wrong)")
        length = _length_at(self._window.data, start)[0]
        if length > MAX_RECORD_BYTES:
            raise self._too_long(start, length)
        return length


class _RecordIO(_Parser):
    """Parses RecordIO, and joins the parts of records that have several."""

    def blocks(self) -> Iterator[Block]:
        window = self._window
        scanner = Scanner("RecordIO")
        self._joined: bytearray | None = None  # the parts so far of a record that has several
        start = 0
        needed = _RECORDIO_HEADER_BYTES
        while window.advance(start, needed):
            start = 0
            if self._joined is None:
                scanned, start = scanner.scan(window)
                yield from self._counted(scanned)
            records: list[bytes] = []
            start, needed, fault = self._parse(records, start, window.size)
            yield from self._counted(records)
            if fault:
                raise self._error(start, fault)
        if window.size >= _RECORDIO_HEADER_BYTES:  # only the last record's padding may be missing
            records = []
            _, word = _header_at(window.data)
            if window.size < _RECORDIO_HEADER_BYTES + (word & _RECORDIO_LENGTH_MASK):
                raise self._truncated()
            _, _, fault = self._parse(records, 0, needed)
            if fault:
                raise self._error(0, fault)
            yield from self._counted(records)
        if 0 < window.size < _RECORDIO_HEADER_BYTES or self._joined is not None:
            raise self._truncated()

    def _parse(self, records: list[bytes], start: int, size: int) -> tuple[int, int, str | None]:
        """Add the records from `start` on that lie within the window's first `size` bytes to the list.

        Returns where it stopped, how many bytes it needs from there, and any fault that stopped it.
        """
        data = self._window.data
        while start + 8 <= size:
            magic, word = _header_at(data, start)
            if magic != _RECORDIO_MAGIC:
                return start, 0, f"is corrupt, or no RecordIO (its magic number is {magic:#010x})"
            flag = word >> 29
            length = word & 0x1FFFFFFF
            end = start + 8 + ((length + 3) & ~3)  # with the padding
            if end > size:
                return start, end - start, None
            payload = data[start + 8 : start + 8 + length]
            if flag == _WHOLE and self._joined is None:
                records.append(payload)
            else:
                fault = self._join(flag, payload, records)
                if fault:
                    return start, 0, fault
            start = end
        return start, _RECORDIO_HEADER_BYTES, None

    def _join(self, flag: int, payload: bytes, records: list[bytes]) -> str | None:
        """Take one part of a record that has several, and add the record after its last. Returns any fault."""
        expected_flags = (_FIRST,) if self._joined is None else (_MIDDLE, _LAST)
        if flag not in expected_flags:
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
    """Parses lines, which are given without their newline. The last line needs none."""

    def blocks(self) -> Iterator[Block]:
        window = self._window
        scanner = Scanner("TextLine")
        start = 0
        needed = 1
        while True:
            has_more = window.advance(start, needed)
            scanned, start = scanner.scan(window)
            yield from self._counted(scanned)
            last_newline = window.data.rfind(b"\n", start, window.size)
            if last_newline >= 0:
                yield from self._counted(window.data[start:last_newline].split(b"\n"))
                start = last_newline + 1
            rest = window.size - start
            if rest > MAX_RECORD_BYTES:
                raise self._too_long(start, rest)
            if not has_more:
                break
            # Half a megabyte more for each whole one of the line, so that a long line is searched ever more rarely.
            needed = rest + 1 + (rest >> 20 << 19)
        if rest:
            yield [window.data[start : window.size]]


PARSERS = {"RecordIO": _RecordIO, "TFRecord": _TFRecord, "TextLine": _TextLine}


def check_format(record_format: str, max_skips: int) -> None:
    """Raise ValueError for an unknown format, or for skipping in a format that has no checksums."""
    if record_format not in PARSERS:
        raise ValueError(f"record_format must be one of {', '.join(PARSERS)}, not {record_format!r}.")
    if max_skips > 0 and record_format != "TFRecord":
        raise ValueError('max_corrupted_records_to_skip is only for record_format="TFRecord".')


def read_records(file: Any, record_format: str = "RecordIO", max_corrupted_records_to_skip: int = 0) -> Iterator[bytes]:
    """The records of any file that is open for reading bytes."""
    check_format(record_format, max_corrupted_records_to_skip)
    title = str(getattr(file, "name", "The file"))
    parser = PARSERS[record_format](file, title, max_corrupted_records_to_skip)
    return itertools.chain.from_iterable(parser.blocks())

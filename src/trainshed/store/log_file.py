"""Reading a job's log from any offset, in either direction, without reading the rest."""

import os
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from trainshed.core import wire
from trainshed.core.events import LogEntry, Output

# Two writes of a process belong to one line only if no more of the log than this lies between them.
# Without a limit, a process that is silent for gigabytes would make every page read them all.
_MAX_GAP_BYTES = 4 << 20
_FIRST_BLOCK_BYTES = 1 << 11

# Decoding is what takes the time, so entries are found by their bytes, as `wire.encode` writes them.
_PROCESS = re.compile(rb'"host":"[^"]*","rank":\w+,')
_NO_RANK = re.compile(rb'"rank":null,')
_NEW_ATTEMPT = re.compile(rb'"attempt":\d')

Span = tuple[int, int]  # where something starts, and where it ends


class Block(NamedTuple):
    """Some whole entries as they are stored, and the offset of the first."""

    start: int
    data: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)

    def span_at(self, position: int) -> Span:
        """The span in the log of the entry that holds this position of `data`."""
        start = self.data.rfind(b"\n", 0, position) + 1
        end = self.data.find(b"\n", position) + 1 or len(self.data)
        return self.start + start, self.start + end

    def spans_holding(self, pattern: re.Pattern[bytes]) -> list[Span]:
        """The entries in which the pattern is found."""
        spans = []
        match = pattern.search(self.data)
        while match:
            start, end = self.span_at(match.start())
            spans.append((start, end))
            match = pattern.search(self.data, end - self.start)
        return spans

    def last_writes(self) -> set[Span]:
        """Entries among which is each process's last one in each attempt."""
        attempt_ends = [match.start() for match in _NEW_ATTEMPT.finditer(self.data)]
        attempt_ends.append(len(self.data))
        spans = set(self.spans_holding(_NO_RANK))  # a host's servers differ only in their roles
        for process in set(_PROCESS.findall(self.data)):
            positions = [self.data.rfind(process, 0, end) for end in attempt_ends]
            spans.update(self.span_at(position) for position in positions if position >= 0)
        return spans


class Write(NamedTuple):
    """A process's entry, and its place in the log."""

    start: int
    end: int
    output: Output


class LogFile:
    """An open log, up to the last entry that was whole when it was opened."""

    def __init__(self, file: BinaryIO, block_bytes: int) -> None:
        self._file = file
        self._block_bytes = block_bytes
        self.size = self._whole_size()

    def entry(self, span: Span) -> LogEntry | None:
        """The entry in a span, or None if it is damaged."""
        start, end = span
        self._file.seek(start)
        decoder: wire.Decoder[LogEntry] = wire.Decoder(LogEntry)
        entries = decoder.feed_marking_damage(self._file.read(end - start))
        return entries[0] if entries else None

    def blocks_before(self, end: int, limit: int) -> Iterator[Block]:
        """Ever larger blocks before `end`, the last first, until one reaches `limit`."""
        length = min(_FIRST_BLOCK_BYTES, self._block_bytes)
        while end > max(0, limit):
            start = self._file.seek(max(0, end - length))
            if start:
                start += len(self._file.readline())
            if start >= end:  # one entry is longer than this
                length *= 2
                continue
            yield Block(start, self._file.read(end - start))
            end = start
            length = min(4 * length, self._block_bytes)

    def blocks_after(self, start: int, limit: int) -> Iterator[Block]:
        """Ever larger blocks from `start` on, until one reaches `limit`."""
        length = min(_FIRST_BLOCK_BYTES, self._block_bytes)
        while start < min(self.size, limit):
            self._file.seek(start)
            data = self._file.read(length) + self._file.readline()
            if not data:
                return
            block = Block(start, data[: self.size - start])
            yield block
            start = block.end
            length = min(4 * length, self._block_bytes)

    def last_writes(self, end: int) -> list[Write]:
        """Each process's last write before an offset, if it is near enough to be continued after it."""
        by_process: dict[tuple[str, int | None, str | None], Write] = {}
        for block in self.blocks_before(end, end - _MAX_GAP_BYTES - 1):
            for span in sorted(block.last_writes(), reverse=True):
                output = self.entry(span)
                if isinstance(output, Output):
                    by_process.setdefault(_process(output), Write(*span, output))
        return list(by_process.values())

    def previous_write(self, write: Write) -> Write | None:
        """The same process's write before this one, if there is one nearby in the same attempt."""
        marker = _marker(write.output)
        for block in self.blocks_before(write.start, write.start - _MAX_GAP_BYTES - 1):
            attempt_start = max((match.end() for match in _NEW_ATTEMPT.finditer(block.data)), default=0)
            position = block.data.rfind(marker, attempt_start)
            while position >= 0:
                found = self._write_beside(write, block.span_at(position))
                if found:
                    return found
                position = block.data.rfind(marker, attempt_start, position)
            if attempt_start:
                break
        return None

    def next_write(self, write: Write) -> Write | None:
        """The same process's write after this one, if there is one nearby in the same attempt."""
        marker = _marker(write.output)
        for block in self.blocks_after(write.end, write.end + _MAX_GAP_BYTES + 1):
            new_attempt = _NEW_ATTEMPT.search(block.data)
            attempt_end = new_attempt.start() if new_attempt else None
            position = block.data.find(marker, 0, attempt_end)
            while position >= 0:
                found = self._write_beside(write, block.span_at(position))
                if found:
                    return found
                position = block.data.find(marker, position + 1, attempt_end)
            if new_attempt:
                break
        return None

    def _write_beside(self, write: Write, span: Span) -> Write | None:
        """The entry in a span, if it is near a write and from the same process."""
        start, end = span
        if max(start - write.end, write.start - end) > _MAX_GAP_BYTES:
            return None
        output = self.entry(span)
        if isinstance(output, Output) and _process(output) == _process(write.output):
            return Write(start, end, output)
        return None

    def _whole_size(self) -> int:
        """The file's size without an entry that is still being written."""
        for block in self.blocks_before(self._file.seek(0, os.SEEK_END), 0):
            if b"\n" in block.data:
                return block.start + block.data.rindex(b"\n") + 1
        return 0


def stored_fields(**fields: object) -> bytes:
    """The bytes that stand for neighbouring fields in the middle of an entry."""
    return wire.encode(fields).removeprefix(b"{").removesuffix(b"}\n") + b","


def _marker(output: Output) -> bytes:
    return stored_fields(host=output.host, rank=output.rank)


def _process(output: Output) -> tuple[str, int | None, str | None]:
    return output.host, output.rank, output.role

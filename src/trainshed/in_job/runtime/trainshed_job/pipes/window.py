"""A buffer that holds the part of a stream that is being parsed."""

from __future__ import annotations

import io
import mmap
import select
import time
from typing import Any

_BLOCK_BYTES = 1 << 20  # each block is copied several times, which is quick as long as it stays in the cache
_PATIENCE_S = 0.02  # how long records that have arrived may wait for more to fill their block


class Window:
    """A buffer that moves along a stream: `data[:size]` is the stream from `offset` on.

    `data` is an anonymous mapping, because a slice of that is a bytes object, made with one copy.
    """

    def __init__(self, source: Any) -> None:
        self.data = memory(_BLOCK_BYTES)
        self.size = 0
        self.offset = 0
        self._source = source
        self._has_ended = False
        self._poll = None
        if isinstance(source, io.FileIO):
            self._poll = select.poll()
            self._poll.register(source, select.POLLIN)

    def advance(self, consumed: int, needed: int) -> bool:
        """Drop what was parsed, and read on. False if the stream ends before `needed` bytes are at hand."""
        self.size -= consumed
        self.offset += consumed
        if consumed:
            self.data.move(0, consumed, self.size)
        if needed > len(self.data):
            larger = memory(2 * needed)
            larger[: self.size] = memoryview(self.data)[: self.size]
            self.data = larger
        deadline = time.monotonic() + _PATIENCE_S
        while not self._has_ended and (self.size < needed or self._has_more(deadline)):
            count = self._source.readinto(memoryview(self.data)[self.size : max(needed, _BLOCK_BYTES)])
            self.size += count
            self._has_ended = not count
        return self.size >= needed

    def _has_more(self, deadline: float) -> bool:
        """Whether to read on: the block has room, and the source has more data by the deadline."""
        if self.size >= _BLOCK_BYTES:
            return False
        if not self._poll:
            return True
        milliseconds = max(0.0, deadline - time.monotonic()) * 1000
        return bool(self._poll.poll(milliseconds))


def memory(size: int) -> mmap.mmap:
    """A buffer whose pages are taken only when they are written."""
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANON)

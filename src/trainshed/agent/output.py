"""One process's output, on its way from a pipe to `Output` events, in bounded memory."""

import codecs
import os
import time
from collections.abc import Callable

HOLD_S = 0.1  # how long the start of a line waits for its end, so that hosts do not cut into each other's lines
_READ_SIZE = 1 << 16
_TAIL_LENGTH = 1 << 16
_READS_OF_A_FULL_PIPE = 17  # a pipe holds up to 1 MiB, and one more read finds its end


class OutputStream:
    """Reads a pipe that never blocks, and gives its text to `emit`, in whole lines where they come in time."""

    def __init__(self, descriptor: int, emit: Callable[[str], None]) -> None:
        self.descriptor = descriptor
        self.tail = ""  # the end of all that has come, for explaining a failure
        self._emit = emit
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._held = ""
        self._held_since = 0.0
        os.set_blocking(descriptor, False)

    @property
    def is_holding(self) -> bool:
        """Whether the start of a line is waiting for its end."""
        return bool(self._held)

    def pump(self) -> int | None:
        """Read once. Returns the number of bytes, which is 0 at the end, or None if there were none yet."""
        try:
            data = os.read(self.descriptor, _READ_SIZE)
        except BlockingIOError:
            return None
        text = self._decoder.decode(data, final=not data)
        self.tail = (self.tail + text)[-_TAIL_LENGTH:]
        lines, newline, rest = (self._held + text).rpartition("\n")
        if newline or not self._held:
            self._held_since = time.monotonic()
        self._held = rest
        if newline:
            self._emit(lines + newline)
        self.release(force=not data or len(rest) > _READ_SIZE)
        return len(data)

    def drain(self) -> None:
        """Take what is in the pipe now, but no more than a pipe can hold: a daemon may still be writing."""
        for _ in range(_READS_OF_A_FULL_PIPE):
            if not self.pump():
                break
        self.release(force=True)

    def release(self, *, force: bool = False) -> None:
        """Emit the start of a line that has waited long enough."""
        if self._held and (force or time.monotonic() - self._held_since >= HOLD_S):
            self._emit(self._held)
            self._held = ""

"""How long each Pipe channel's FIFO has been empty, and how long full, from looking at it twenty times a second."""

import fcntl
import select
import struct
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainshed.core.samples import PipeUsage

_INTERVAL_S = 0.05


class Gauge:
    """Measures all the Pipe channels of a host, on one thread that starts with the first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[int, str] = {}  # the channel of each FIFO that is being written
        self._usage: dict[str, PipeUsage] = {}
        self._thread: threading.Thread | None = None

    def usage(self) -> dict[str, PipeUsage]:
        """Each channel's totals so far."""
        with self._lock:
            return dict(self._usage)

    @contextmanager
    def watching(self, channel: str, fifo: int) -> Iterator[None]:
        """Measure the FIFO of one epoch for the length of the block."""
        with self._lock:
            self._open[fifo] = channel
            if not self._thread:
                self._thread = threading.Thread(target=self._run, daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                del self._open[fifo]

    def _run(self) -> None:
        while True:
            began = time.monotonic()
            time.sleep(_INTERVAL_S)
            with self._lock, suppress(OSError):
                latest_fifos = {channel: fifo for fifo, channel in self._open.items()}  # a later epoch's wins
                for channel, fifo in latest_fifos.items():
                    self._add(channel, fifo, time.monotonic() - began)

    def _add(self, channel: str, fifo: int, seconds: float) -> None:
        """Count the time since the last look as spent in the FIFO's present state."""
        before = self._usage.get(channel, PipeUsage(0, 0, 0))
        starved_s = seconds if _is_empty(fifo) else 0
        blocked_s = seconds if _is_full(fifo) else 0
        self._usage[channel] = PipeUsage(
            open_s=round(before.open_s + seconds, 3),
            starved_s=round(before.starved_s + starved_s, 3),
            blocked_s=round(before.blocked_s + blocked_s, 3),
        )


def _is_empty(fifo: int) -> bool:
    (unread_bytes,) = struct.unpack("i", fcntl.ioctl(fifo, termios.FIONREAD, struct.pack("i", 0)))
    return not unread_bytes


def _is_full(fifo: int) -> bool:
    poll = select.poll()
    poll.register(fifo, select.POLLOUT)
    return not poll.poll(0)

"""How long each Pipe channel's FIFO has been empty, and how long full, from looking at it twenty times a second."""

import fcntl
import select
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainshed.core.samples import PipeUsage

_LOOK_S = 0.05


class Gauge:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[int, str] = {}
        self._usage: dict[str, PipeUsage] = {}
        self._thread: threading.Thread | None = None

    def usage(self) -> dict[str, PipeUsage]:
        with self._lock:
            return dict(self._usage)

    @contextmanager
    def watching(self, channel: str, fifo: int) -> Iterator[None]:
        with self._lock:
            self._open[fifo] = channel
            if not self._thread:
                self._thread = threading.Thread(target=self._keep_looking, daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                del self._open[fifo]

    def _keep_looking(self) -> None:
        while True:
            began = time.monotonic()
            time.sleep(_LOOK_S)
            with self._lock, suppress(OSError):
                for channel, fifo in {
                    channel: fifo for fifo, channel in self._open.items()
                }.items():  # its latest epoch
                    self._look(channel, fifo, time.monotonic() - began)

    def _look(self, channel: str, fifo: int, seconds: float) -> None:
        poll, last = select.poll(), self._usage.get(channel, PipeUsage(0, 0, 0))
        poll.register(fifo, select.POLLOUT)
        is_empty, is_full = not any(fcntl.ioctl(fifo, termios.FIONREAD, bytes(4))), not poll.poll(0)
        totals = last.open_s + seconds, last.starved_s + seconds * is_empty, last.blocked_s + seconds * is_full
        self._usage[channel] = PipeUsage(*(round(total, 3) for total in totals))

"""Telling the user how far a transfer has come."""

import threading
import time

from trainshed.core.events import Notice
from trainshed.core.reporter import Reporter
from trainshed.core.text import duration_text, size_text

_SHORTEST_PAUSE_S = 0.4
_PAUSE_SHARE = 0.01  # of the time so far


class Meter:
    """Reports the progress of one transfer. Safe to share between threads.

    The reports get rarer with time, so that a transfer of a day adds only hundreds of entries to the log.
    """

    def __init__(self, activity: str, total: int, reporter: Reporter) -> None:
        self._activity = activity
        self._total = total
        self._reporter = reporter
        self._done = 0
        self._began = time.monotonic()
        self._next_at = _SHORTEST_PAUSE_S
        self._lock = threading.Lock()

    def add(self, size: int) -> None:
        """Count `size` more bytes as done, and report if it is time to."""
        with self._lock:
            self._done += size
            elapsed = time.monotonic() - self._began
            if elapsed >= self._next_at and 0 < self._done < self._total:
                self._next_at = elapsed + max(_SHORTEST_PAUSE_S, elapsed * _PAUSE_SHARE)
                rate = self._done / elapsed
                text = (
                    f"{self._activity}: {size_text(self._done)} of {size_text(self._total)}, {size_text(rate)}/s,"
                    f" {duration_text((self._total - self._done) / rate)} left"
                )
                self._reporter.report(Notice(time.time(), text, progress=self._done / self._total))

    @property
    def summary(self) -> str:
        """The transfer's size and the time that it has taken, as a phrase."""
        return f"{size_text(self._total)} in {duration_text(time.monotonic() - self._began)}"

"""Telling the user how far a transfer, a build or other slow work has come."""

import os
import threading
import time
from typing import Self

from trainshed.core.events import FINISHED, UNMEASURED, Notice
from trainshed.core.reporter import Reporter
from trainshed.core.text import duration_text, size_text

SHOWN_AFTER_S = 2.0
_PAUSE_S = 0.2
_JUST_BEGUN, _ALMOST_FINISHED = 0.001, 0.999  # since 0 and 1 have meanings of their own


class Meter:
    """Reports the progress of one activity, once that has taken two seconds. Safe to share between threads.

    `total` is its size in bytes, or 0 if that is unknown. In a `with` block the meter also reports while no bytes
    move, and finishes with the block. Otherwise it finishes when it has counted the total.
    """

    def __init__(self, activity: str, total: int, reporter: Reporter) -> None:
        self.step = ""  # what is being done just now, for an activity of unknown size
        self._activity = activity
        self._total = total
        self._reporter = reporter
        self._id = os.urandom(8).hex()
        self._done = 0
        self._began = time.monotonic()
        self._next_at = self._began + SHOWN_AFTER_S
        self._has_reported = False
        self._lock = threading.Lock()
        self._finished = threading.Event()
        self._timer: threading.Thread | None = None

    def __enter__(self) -> Self:
        self._timer = threading.Thread(target=self._keep_reporting, daemon=True)
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finish()
        if self._timer:
            self._timer.join()  # the caller may go on to fork

    def add(self, size: int) -> None:
        """Count `size` more bytes as done, and report if it is time to."""
        with self._lock:
            self._done += size
        if self._timer:
            return
        if self._done >= self._total:
            self._finish()
        elif time.monotonic() >= self._next_at:
            self._report()

    @property
    def summary(self) -> str:
        """The transfer's size and the time that it has taken, as a phrase."""
        return f"{size_text(self._total)} in {duration_text(time.monotonic() - self._began)}"

    def _keep_reporting(self) -> None:
        while not self._finished.wait(self._next_at - time.monotonic()):
            self._report()

    def _report(self) -> None:
        with self._lock:
            if self._finished.is_set():
                return
            self._next_at = time.monotonic() + _PAUSE_S
            self._has_reported = True
            self._send(self._state(), self._share())

    def _finish(self) -> None:
        with self._lock:
            if self._has_reported and not self._finished.is_set():
                self._send("finished", FINISHED)
            self._finished.set()

    def _send(self, state: str, progress: float) -> None:
        self._reporter.report(Notice(time.time(), f"{self._activity}: {state}", progress=progress, activity=self._id))

    def _share(self) -> float:
        if not self._total:
            return UNMEASURED
        return min(max(self._done / self._total, _JUST_BEGUN), _ALMOST_FINISHED)

    def _state(self) -> str:
        """How far the activity has come, as a phrase."""
        elapsed = time.monotonic() - self._began
        amount = f"{size_text(self._done)} of {size_text(self._total)}" if self._total else self.step
        if not 0 < self._done < self._total:
            return ", ".join(part for part in (amount, duration_text(elapsed)) if part)
        rate = self._done / elapsed
        return f"{amount}, {size_text(rate)}/s, {duration_text((self._total - self._done) / rate)} left"

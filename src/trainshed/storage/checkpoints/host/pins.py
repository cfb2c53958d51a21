"""Keeping surveyed versions as they are until they are copied.

A version is copied some time after it was surveyed: long after, if the host is busy or far away. A script that saves
more often than that would have replaced every version by then, and nothing would ever be published.
"""

import os
import time
from typing import BinaryIO

_PATIENCE_S = 2.0  # pins make the script wait, so versions may be missed for this long first
_MAX_PINS = 256


class Pins:
    """Surveyed files that are held open with their leases, once copies have missed their versions for a while.

    A pinned file can still be read after it is deleted or replaced. Whoever opens it for writing waits.
    """

    def __init__(self) -> None:
        self._files: dict[str, BinaryIO] = {}
        self._missing_since: float | None = None

    def __bool__(self) -> bool:
        return bool(self._files)

    def note_copies(self, *, missed_any: bool) -> None:
        """Record how a round of copying has gone."""
        if not missed_any:
            self._missing_since = None
        elif self._missing_since is None:
            self._missing_since = time.monotonic()

    def offer(self, name: str, file: BinaryIO) -> None:
        """Pin a file that a survey has open, if pins are needed."""
        is_needed = self._missing_since is not None and time.monotonic() - self._missing_since >= _PATIENCE_S
        if is_needed and len(self._files) < _MAX_PINS:
            self._files[name] = os.fdopen(os.dup(file.fileno()), "rb")

    def hand_over(self, name: str) -> BinaryIO | None:
        """The pinned file of this name, if any. It stays pinned until the caller closes it."""
        return self._files.pop(name, None)

    def release(self) -> None:
        """Let go of all that was not handed over."""
        while self._files:
            self._files.popitem()[1].close()

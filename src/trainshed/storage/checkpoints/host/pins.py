"""Keeping surveyed versions as they are until they are copied.

A version is copied some time after it was surveyed: long after, if the host is busy or far away. A script that saves
more often than that would have replaced every version by then, and nothing would ever be published.
"""

import os
from typing import BinaryIO

_MAX_PINS = 256


class Pins:
    """Surveyed files that are held open with their leases.

    A pinned file can still be read after it is deleted or replaced. Whoever opens it for writing waits.
    """

    def __init__(self) -> None:
        self._files: dict[str, BinaryIO] = {}

    def __bool__(self) -> bool:
        return bool(self._files)

    def add(self, name: str, file: BinaryIO) -> None:
        """Pin a file that a survey has open, unless too many are."""
        if len(self._files) < _MAX_PINS:
            self._files[name] = os.fdopen(os.dup(file.fileno()), "rb")

    def hand_over(self, name: str) -> BinaryIO | None:
        """The pinned file of this name, if any. It stays pinned until the caller closes it."""
        return self._files.pop(name, None)

    def release(self) -> None:
        """Let go of all that was not handed over."""
        while self._files:
            self._files.popitem()[1].close()

"""The limits on what an image unpacks to."""

import math
import os
import threading
from contextlib import suppress

from trainshed.core.errors import InputError
from trainshed.core.text import size_text
from trainshed.images.errors import ImageError

LIMIT_VARIABLE = "TRAINSHED_IMAGE_LIMIT_GB"
MAX_ENTRIES = 2_000_000
FOLDER_BYTES = 4096  # what a folder takes on most file systems

_DEFAULT_LIMIT_GB = 100
_GB = 1e9


class Budget:
    """Counts the bytes and the entries of all of one image's layers. Safe to share between threads."""

    def __init__(self) -> None:
        self.limit_bytes = _limit_bytes()
        self._bytes = 0
        self._entries = 0
        self._lock = threading.Lock()

    def spend(self, size: int, entries: int = 0) -> None:
        """Count what is about to be written, and raise `ImageError` if it is too much."""
        with self._lock:
            self._bytes += size
            self._entries += entries
        if self._bytes > self.limit_bytes:
            raise ImageError(f"it takes over {size_text(self.limit_bytes)}. To allow more, set {LIMIT_VARIABLE}")
        if self._entries > MAX_ENTRIES:
            raise ImageError(f"it unpacks to over {MAX_ENTRIES:,} files and folders")


def _limit_bytes() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return int(float(text) * _GB)
    raise InputError(f'{LIMIT_VARIABLE} must be a number of gigabytes above 0, such as 100, not "{text}".')

"""The quick way through a window: a library in C finds and verifies its ordinary records, without holding the GIL.

Its source is `native/pipes/scan.c`. Where it was not built or does not load, a scan finds nothing, and the parsers in
`framing.py` read every record themselves.
"""

from __future__ import annotations

import functools
import os
from typing import Any

from trainshed_job.pipes.blocks import Spans
from trainshed_job.pipes.window import Window, memory

try:
    import ctypes
except ImportError:  # a Python that was built without libffi
    ctypes = None  # type: ignore[assignment]

_LIBRARY = os.path.join(os.path.dirname(__file__), f"libtrainshed-{os.uname().machine}.so")
_MOST_RECORDS = 1 << 17  # of one scan, which is a block of records of 8 bytes
_PLACE_BYTES = 8


class Scanner:
    """Finds the records with which a window begins, up to the first that is cut short, damaged or in several parts."""

    def __init__(self, record_format: str) -> None:
        library = _library()
        self._scan = library and getattr(library, f"scan_{record_format.lower()}")
        self._starts = memoryview(memory(_MOST_RECORDS * _PLACE_BYTES)).cast("q")
        self._ends = memoryview(memory(_MOST_RECORDS * _PLACE_BYTES)).cast("q")

    def scan(self, window: Window) -> tuple[Spans, int]:
        """Those records, and the place in the window at which they end. The next scan overwrites them."""
        count = 0
        end = 0
        if self._scan:
            found = ctypes.c_uint64()
            arrays = (_pointer(self._starts), _pointer(self._ends))
            end = self._scan(_pointer(window.data), window.size, *arrays, _MOST_RECORDS, ctypes.byref(found))
            count = found.value
        return Spans(window.data, self._starts[:count], self._ends[:count]), end


def _pointer(buffer: Any) -> Any:
    return ctypes.byref(ctypes.c_char.from_buffer(buffer))


@functools.lru_cache(maxsize=None)
def _library() -> Any:
    """The library, or None if it cannot be used here."""
    if not ctypes:
        return None
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
        return None
    pointer = ctypes.c_void_p
    number = ctypes.c_uint64
    library.can_scan.restype = ctypes.c_bool
    for scan in (library.scan_tfrecord, library.scan_recordio, library.scan_textline):
        scan.argtypes = [pointer, number, pointer, pointer, number, pointer]
        scan.restype = number
    return library if library.can_scan() else None

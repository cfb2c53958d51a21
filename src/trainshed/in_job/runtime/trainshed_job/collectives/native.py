"""The library that is compiled from `native/collectives`.

Where there is none for this machine, as on macOS, `library` is None, and NumPy gives the same results more slowly.
"""

from __future__ import annotations

import ctypes
import os
from typing import Any


def _load() -> Any:
    """The library, or None if it was not built for this processor or this C library."""
    try:
        return ctypes.CDLL(os.path.join(os.path.dirname(__file__), f"libtrainshed-{os.uname().machine}.so"))
    except OSError:
        return None


library = _load()


def declare(name: str, result: Any, *arguments: Any) -> Any:
    """One of the library's functions, with the types of its result and its arguments."""
    function = getattr(library, name)
    function.restype = result
    function.argtypes = arguments
    return function

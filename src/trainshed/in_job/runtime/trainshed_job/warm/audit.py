"""Python's audit events. A hook cannot be removed and slows every event, so one serves all listeners in turn."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

_listener: Callable[[str, tuple[Any, ...]], None] | None = None


def install() -> None:
    """Add the hook. It needs Python 3.8."""
    sys.addaudithook(_hook)


def listen(listener: Callable[[str, tuple[Any, ...]], None] | None) -> None:
    """Give each event's name and arguments to this function from now on, or to none."""
    global _listener  # noqa: PLW0603
    _listener = listener


def path_in(args: tuple[Any, ...]) -> str:
    """The path that an event's first argument is. Empty if it is something else, such as a descriptor."""
    return os.fsdecode(args[0]) if args and isinstance(args[0], (str, bytes, os.PathLike)) else ""


def _hook(event: str, args: tuple[Any, ...]) -> None:
    if _listener:
        _listener(event, args)

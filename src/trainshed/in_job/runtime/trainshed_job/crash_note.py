"""Leaves the agent a note of an uncaught exception. In the log, one looks just like one that was caught and printed."""

from __future__ import annotations

import os
import sys
import time

_MAX_LENGTH = 20_000


def install(path: str) -> None:
    """Write the note to this file if the script ends with an exception, and then let Python print it as usual."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, frames: object) -> None:
        try:  # noqa: SIM105  (importing contextlib would slow every start)
            _write(path, error)
        except Exception:
            pass
        previous(kind, error, frames)  # type: ignore[arg-type]

    sys.excepthook = hook


def _write(path: str, error: BaseException) -> None:
    """Write the time, the process, the exception and its traceback as JSON. Very long texts are cut."""
    at = time.time()
    import json  # these two would slow every start
    import traceback

    kind = type(error)
    name = kind.__qualname__
    if kind.__module__ not in ("builtins", "__main__"):
        name = f"{kind.__module__}.{name}"
    text = f"{name}: {error}" if str(error) else name
    if len(text) >= _MAX_LENGTH:
        half = _MAX_LENGTH // 2
        text = f"{text[:half]}\n{text[-half:]}"
    note = {
        "at": at,
        "pid": os.getpid(),
        "exception": text,
        "traceback": "".join(traceback.format_exception(kind, error, error.__traceback__))[-_MAX_LENGTH:],
    }
    with open(path, "w") as file:
        json.dump(note, file)

"""Leaves the agent a note of an uncaught exception. In the log, one looks just like one that was caught and printed."""

from __future__ import annotations

import os
import sys
import time

_MAX_LENGTH = 20_000


def install(path: str) -> None:
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, frames: object) -> None:
        try:  # noqa: SIM105  (importing contextlib would slow every start)
            _write(path, error)
        except Exception:
            pass
        previous(kind, error, frames)  # type: ignore[arg-type]

    sys.excepthook = hook


def _write(path: str, error: BaseException) -> None:
    at = time.time()
    import json
    import traceback

    kind = type(error)
    name = (
        kind.__qualname__ if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}.{kind.__qualname__}"
    )
    text = f"{name}: {error}" if str(error) else name
    note = {
        "at": at,
        "pid": os.getpid(),
        "exception": text if len(text) < _MAX_LENGTH else f"{text[: _MAX_LENGTH // 2]}\n{text[-_MAX_LENGTH // 2 :]}",
        "traceback": "".join(traceback.format_exception(kind, error, error.__traceback__))[-_MAX_LENGTH:],
    }
    with open(path, "w") as file:
        json.dump(note, file)

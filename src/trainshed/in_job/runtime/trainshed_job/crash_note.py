"""Leaves the agent a note of an uncaught exception. In the log, one looks just like one that was caught and printed."""

from __future__ import annotations

import atexit
import os
import sys
import time

_MAX_LENGTH = 20_000  # of an exception's message
_MAX_TRACEBACK_LENGTH = 200_000


def install(path: str) -> None:
    """Write the note to this file if the script ends with an exception, and then let Python print it as usual."""
    previous = sys.excepthook
    is_noted = False

    def note(error: BaseException) -> None:
        nonlocal is_noted
        if _is_survived(error):
            return
        is_noted = True
        try:  # noqa: SIM105  (importing contextlib would slow every start)
            _write(path, error)
        except Exception:
            pass

    def hook(kind: type[BaseException], error: BaseException, frames: object) -> None:
        note(error)
        previous(kind, error, frames)  # type: ignore[arg-type]

    def note_at_exit() -> None:
        """Note an exception that went to another hook, such as Rich's or Typer's."""
        error = getattr(sys, "last_value", None)
        if error is not None and not is_noted:
            note(error)

    sys.excepthook = hook
    atexit.register(note_at_exit)


def _is_survived(error: BaseException) -> bool:
    """Whether a console or pytest has caught the exception, and only reports it as Python does an uncaught one."""
    frames = getattr(sys, "last_traceback", None)
    is_the_last = error is getattr(sys, "last_value", None)
    return is_the_last and frames is not None and frames.tb_frame.f_back is not None


def _write(path: str, error: BaseException) -> None:
    """Write the time, the process, the exception and its traceback as JSON. Very long texts are cut."""
    at = time.time()
    import json  # these two would slow every start
    import traceback

    # Each part is cut by itself, so that a long message does not push the frames out.
    parts = map(_shortened, traceback.format_exception(type(error), error, error.__traceback__))
    note = {
        "at": at,
        "pid": os.getpid(),
        "exception": _shortened(_described(error)),
        "traceback": "".join(parts)[-_MAX_TRACEBACK_LENGTH:],
    }
    with open(path, "w") as file:
        json.dump(note, file)


def _described(error: BaseException) -> str:
    """An exception's type and message. A group's own say little, so its first member speaks for it."""
    kind = type(error)
    if any(base.__name__ == "BaseExceptionGroup" for base in kind.__mro__):  # before Python 3.11, a backport's
        return _described(error.exceptions[0])  # type: ignore[attr-defined]
    name = kind.__qualname__
    if kind.__module__ not in ("builtins", "__main__"):
        name = f"{kind.__module__}.{name}"
    return f"{name}: {error}" if str(error) else name


def _shortened(text: str) -> str:
    if len(text) < _MAX_LENGTH:
        return text
    half = _MAX_LENGTH // 2
    return f"{text[:half]}\n{text[-half:]}"

"""Tells the mirror how each file in the checkpoint folder was closed, and when a Python crashed.

From outside, a file that an exception or a kill has closed looks just like a finished one. So `open` is wrapped. The
script gets the usual file object; only the `close` of the raw file beneath it is replaced.
`trainshed.storage.checkpoints.notes` describes the notes.
"""

from __future__ import annotations

import builtins
import io
import os
import sys
import time
from _weakref import ref  # importing weakref or typing would slow every interpreter's start

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Open:
    """Stands in for `open`. Like the original, and unlike a function, it does not become a method of a class."""

    __name__ = __qualname__ = "open"

    def __init__(self, notes: str, folder: str) -> None:
        self.__wrapped__ = io.open
        self.__doc__ = io.open.__doc__
        self.__module__ = "io"
        self.aim(notes, folder)

    def aim(self, notes: str, folder: str) -> None:
        self.notes = notes
        self._prefix = os.path.realpath(folder) + "/"

    def __call__(self, *args: Any, **options: Any) -> Any:
        try:
            file = self.__wrapped__(*args, **options)
        except Exception as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # end it at the script's own line
            raise
        mode = args[1] if len(args) > 1 else options.get("mode", "r")
        if mode not in ("r", "rb", "rt"):
            try:  # noqa: SIM105
                self._follow(file)
            except (OSError, AttributeError):  # it has no buffer, or the system has no /proc
                pass
        return file

    def __reduce__(self) -> str:
        return "open"

    def _follow(self, file: Any) -> None:
        """If the file is being written in the checkpoint folder, note that, and arrange a note of its closing."""
        raw = getattr(file, "buffer", file).raw
        if raw.writable() and os.readlink(f"/proc/self/fd/{raw.fileno()}").startswith(self._prefix):
            add(self.notes, "opened", os.fstat(raw.fileno()).st_ino)
            raw.close = _Close(self.notes, file, raw)


class _Close:
    """Stands in for the `close` of one raw file, which its buffer calls after the last flush."""

    def __init__(self, notes: str, file: Any, raw: Any) -> None:
        self._notes = notes
        self._file = ref(file)  # a strong reference would keep a dropped file open
        self._raw = raw
        self._process = os.getpid()
        self._error_before = sys.exc_info()[1]  # a script may well save while it handles an exception
        self._is_finalizing = sys.is_finalizing  # when that is so, this module's names may be gone

    def __call__(self) -> None:
        raw = self._raw
        del raw.close
        try:
            if not self._is_finalizing() and not raw.closed and os.getpid() == self._process:
                self._note(os.fstat(raw.fileno()))
        finally:
            raw.close()

    def _note(self, status: os.stat_result) -> None:
        """Note how the file is being closed: by the script, by the garbage collector, or by an exception."""
        error = sys.exc_info()[1]
        if error is None or error is self._error_before:
            is_dropped = getattr(self._file(), "_finalizing", True)
            word = "dropped" if is_dropped else "closed"
        elif isinstance(error, (SystemExit, GeneratorExit)):
            return  # as good as left open: whole only if the job completes
        else:
            word = "failed"
        add(self._notes, word, status.st_ino, status.st_size, status.st_mtime_ns)


def install(notes: str, folder: str) -> None:
    """Leave notes in that file, about the files of that folder. A second call replaces the two."""
    opener: Any = io.open
    if isinstance(opener, _Open):
        opener.aim(notes, folder)
        return
    opener = builtins.open = io.open = _Open(notes, folder)
    previous = sys.excepthook

    def hook(*exception: Any) -> None:
        add(opener.notes, "crashed")
        previous(*exception)

    sys.excepthook = hook


def add(notes: str, word: str, *numbers: int) -> None:
    """Append one note. If that fails, the mirror judges the file without it."""
    line = " ".join([word, str(time.time()), *map(str, numbers)]) + "\n"
    try:
        descriptor = os.open(notes, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, line.encode())
        finally:
            os.close(descriptor)
    except OSError:
        pass

"""The line of a terminal that shows progress. It is drawn again in place, and wiped before anything else is written."""

import os
import threading
from contextlib import suppress
from typing import TextIO

from trainshed.core.events import FINISHED, UNMEASURED, Notice
from trainshed.core.redaction import Redactor
from trainshed.core.text import one_line

_WIPE = "\r\x1b[K"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"  # wide characters would take a second line, which no wipe reaches
_CYAN, _DIM, _PLAIN = "\x1b[36m", "\x1b[2m", "\x1b[0m"
_USUAL_COLUMNS = 80
_BAR_WIDTH = 12
_MARKER_WIDTH = 3  # of the mark that moves along the bar where the size is unknown
_MARKER_STEPS_PER_S = 5


def can_show_progress(*streams: TextIO) -> bool:
    """Whether all these streams are a terminal that can draw a line again."""
    return all(stream.isatty() for stream in streams) and os.environ.get("TERM") != "dumb"


class ProgressLine:
    """Draws and wipes the line. It writes past Python's buffers, so that a signal handler may wipe it too."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # whoever holds it may write other text without a meter's thread cutting in
        self._drawn_on: int | None = None  # the terminal's descriptor

    def show(self, notice: Notice, terminal: TextIO) -> None:
        """Draw a notice of progress, or wipe the line if the activity has finished."""
        if notice.progress == FINISHED:
            self.wipe()
            return
        with self.lock, suppress(OSError):  # the terminal may have been closed
            self._drawn_on = terminal.fileno()
            columns = os.get_terminal_size(self._drawn_on).columns or _USUAL_COLUMNS
            text = _shortened(one_line(Redactor().message(notice.text)), columns - _BAR_WIDTH - len("  "))
            line = f"{_WIPE}{_NO_WRAP}{_bar(notice)} {text}{_WRAP}"
            os.write(self._drawn_on, line.encode(terminal.encoding, errors="replace"))

    def wipe(self) -> None:
        """Remove the line, if it is there."""
        with self.lock, suppress(OSError):
            descriptor, self._drawn_on = self._drawn_on, None
            if descriptor is not None:
                os.write(descriptor, _WIPE.encode())


def _bar(notice: Notice) -> str:
    if notice.progress == UNMEASURED:
        start = int(notice.at * _MARKER_STEPS_PER_S) % (_BAR_WIDTH - _MARKER_WIDTH + 1)
        length = _MARKER_WIDTH
    else:
        start = 0
        length = round((notice.progress or 0) * _BAR_WIDTH)
    before, filled, after = "─" * start, "━" * length, "─" * (_BAR_WIDTH - start - length)
    if os.environ.get("NO_COLOR"):
        return before + filled + after
    return f"{_DIM}{before}{_PLAIN}{_CYAN}{filled}{_PLAIN}{_DIM}{after}{_PLAIN}"


def _shortened(text: str, room: int) -> str:
    """The text cut to fit. The activity's name gives way first, since the figures after it are what changes."""
    if len(text) <= room:
        return text
    activity, _, state = text.rpartition(": ")
    kept = max(room - len(state) - len("…: "), room // 3)
    if len(activity) > kept:
        text = f"{activity[:kept]}…: {state}"
    return text[: max(room, 0)]


PROGRESS_LINE = ProgressLine()  # a process has one terminal, whoever prints to it

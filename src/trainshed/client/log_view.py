"""A job's log as text for people."""

import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TextIO

from trainshed.core.events import LogEntry, Notice, Output
from trainshed.core.redaction import Redactor
from trainshed.core.reporter import Reporter
from trainshed.core.text import one_line, printable, without_escapes

_DIM, _GREEN, _YELLOW, _BLUE, _MAGENTA, _CYAN = 2, 32, 33, 34, 35, 36  # a terminal's codes
_COLOURS = (_CYAN, _GREEN, _MAGENTA, _BLUE, _YELLOW)  # of the ranks' tags, in turn
_BAR_WIDTH = 16
_PROGRESS_LINE_EVERY_S = 10
_WIPE = "\r\x1b[K"


class LogView:
    """Tags each line with its host and rank. A line that another source cuts into goes on under a new tag.

    With `colour`, which means a terminal, a transfer is one bar that is drawn again; without, a line now and then.
    """

    def __init__(self, *, tags: bool = True, timestamps: bool = False, colour: bool = False) -> None:
        self._tags = tags
        self._timestamps = timestamps
        self._colour = colour
        self._open_line: tuple[str, object] | None = None  # whose line has not been ended
        self._shows_bar = False
        self._progress_at = 0.0

    def pieces(self, entries: Iterable[LogEntry], *, is_last: bool = True) -> Iterator[tuple[str, bool]]:
        """Pieces of text, each with whether it is Trainshed's own. Unless `is_last`, the last line is left open."""
        for entry in entries:
            source = (entry.host, entry.role or entry.rank) if isinstance(entry, Output) else None
            if self._open_line not in (None, source):
                self._open_line = None
                yield "\n", False
            if self._shows_bar:
                self._shows_bar = False
                yield _WIPE, True
            if isinstance(entry, Output):
                yield self._output(entry), False
            elif entry.progress is None:
                yield self.notice(entry), True
            else:
                yield self._progress(entry, entry.progress), True
        if self._shows_bar and is_last:
            yield "\n", True
        if self._open_line and is_last:
            yield "\n", False

    def print(self, entries: Iterable[LogEntry], out: TextIO, err: TextIO, *, is_last: bool = True) -> None:
        """Write the script's output to `out`, and Trainshed's own lines to `err`."""
        for text, is_ours in self.pieces(entries, is_last=is_last):
            stream = err if is_ours else out
            stream.write(text)
            stream.flush()

    def notice(self, notice: Notice) -> str:
        """One of Trainshed's own lines, without secrets or a terminal's codes."""
        label = self._painted("trainshed: warning:", _YELLOW) if notice.warning else self._painted("trainshed:", _DIM)
        text = printable(without_escapes(Redactor().message(notice.text)))
        text = text.encode(errors="backslashreplace").decode()  # it may name a file that is not UTF-8
        return f"{self._time(notice.at)}{label} {text}\n"

    def _progress(self, notice: Notice, done: float) -> str:
        """A transfer's bar on a terminal; elsewhere a line, or nothing if the last one is recent."""
        if self._colour:
            self._shows_bar = True
            filled = round(done * _BAR_WIDTH)
            bar = self._painted("━" * filled, _CYAN) + self._painted("─" * (_BAR_WIDTH - filled), _DIM)
            room = max(0, shutil.get_terminal_size().columns - _BAR_WIDTH - 2)
            return f"{bar} {one_line(notice.text)[:room]}"
        if notice.at - self._progress_at < _PROGRESS_LINE_EVERY_S:
            return ""
        self._progress_at = notice.at
        return self.notice(notice)

    def _output(self, output: Output) -> str:
        """A piece of a process's output, with a tag before each line that it begins."""
        prefix = self._time(output.at) + self._tag(output)
        body = output.text.removesuffix("\n")
        newline = output.text[len(body) :]
        text = ("" if self._open_line else prefix) + body.replace("\n", f"\n{prefix}") + newline
        self._open_line = None if newline else (output.host, output.role or output.rank)
        # A progress bar redraws its line from the start, and would wipe the tag out.
        return re.sub(r"\r(?=[^\r\n])", f"\r{prefix}", text) if "\r" in text else text

    def _tag(self, output: Output) -> str:
        if not self._tags:
            return ""
        process = output.role or output.rank
        tag = f"[{output.host}]" if process is None else f"[{output.host}:{process}]"
        return self._painted(tag, _COLOURS[(output.rank or 0) % len(_COLOURS)]) + " "

    def _time(self, at: float) -> str:
        if not self._timestamps:
            return ""
        return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(at))}.{int(at % 1 * 1000):03} "

    def _painted(self, text: str, code: int) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._colour else text


def _print_notice(notice: Notice) -> None:
    LogView().print([notice], sys.stderr, sys.stderr)


ON_STDERR = Reporter(_print_notice)

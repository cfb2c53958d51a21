"""A job's log as text for people."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

from msgspec.structs import replace

from trainshed.client.progress_line import PROGRESS_LINE, can_show_progress
from trainshed.core.events import LogEntry, Notice, Output
from trainshed.core.redaction import Redactor
from trainshed.core.reporter import Reporter
from trainshed.core.text import printable, without_escapes

_DIM, _GREEN, _YELLOW, _BLUE, _MAGENTA, _CYAN = 2, 32, 33, 34, 35, 36  # a terminal's codes
_COLOURS = (_CYAN, _GREEN, _MAGENTA, _BLUE, _YELLOW)  # of the ranks' tags, in turn


class LogView:
    """Tags each line with its host and rank. A line that another source cuts into goes on under a new tag."""

    def __init__(self, *, tags: bool = True, timestamps: bool = False, colour: bool = False) -> None:
        self._tags = tags
        self._timestamps = timestamps
        self._colour = colour
        self._open_line: tuple[str, object] | None = None  # whose line has not been ended

    def pieces(self, entries: Iterable[LogEntry], *, is_last: bool = True) -> Iterator[tuple[str, bool]]:
        """Pieces of text, each with whether it is Trainshed's own. Unless `is_last`, the last line is left open."""
        for entry in entries:
            if isinstance(entry, Output):
                if self._open_line != (entry.host, entry.role or entry.rank):
                    yield from self._end_line()
                yield self._output(entry), False
            elif entry.progress is None:
                yield from self._end_line()
                yield self.notice(entry), True
        if is_last:
            yield from self._end_line()

    def print(self, entries: Iterable[LogEntry], out: TextIO, err: TextIO, *, is_last: bool = True) -> None:
        """Write the script's output to `out`, and Trainshed's own lines to `err`.

        Progress is shown only if both are a terminal. Unless `is_last`, its line stays until more is printed.
        """
        shows_progress = can_show_progress(out, err)
        try:
            for entry in entries:
                if isinstance(entry, Output) or entry.progress is None:
                    _write(self.pieces([entry], is_last=False), out, err)
                elif shows_progress:
                    _write(self._end_line(), out, err)
                    PROGRESS_LINE.show(entry, err)
        finally:
            if is_last:
                PROGRESS_LINE.wipe()
        if is_last:
            _write(self._end_line(), out, err)

    def notice(self, notice: Notice) -> str:
        """One of Trainshed's own lines, without secrets or a terminal's codes."""
        label = self._painted("trainshed: warning:", _YELLOW) if notice.warning else self._painted("trainshed:", _DIM)
        text = printable(without_escapes(Redactor().message(notice.text)))
        text = text.encode(errors="backslashreplace").decode()  # it may name a file that is not UTF-8
        return f"{self._time(notice.at)}{label} {text}\n"

    def _end_line(self) -> Iterator[tuple[str, bool]]:
        if self._open_line:
            self._open_line = None
            yield "\n", False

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


def _write(pieces: Iterable[tuple[str, bool]], out: TextIO, err: TextIO) -> None:
    for text, is_ours in pieces:
        stream = err if is_ours else out
        with PROGRESS_LINE.lock:
            PROGRESS_LINE.wipe()
            stream.write(text)
            stream.flush()


def stderr_reporter(new_view: Callable[[], LogView] = LogView) -> Reporter:
    """A reporter that prints to stderr."""

    def report(notice: Notice) -> None:
        new_view().print([replace(notice, text=notice.text.rstrip())], sys.stdout, sys.stderr, is_last=False)

    return Reporter(report)


ON_STDERR = stderr_reporter()

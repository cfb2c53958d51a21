"""The lines of a log, as a terminal of each process's own would leave them.

A line may come in many writes, with other processes' in between. It belongs to the last of them, so a finished line
never changes or moves, and a progress bar is one line that keeps near the log's end.
"""

import io
import re
from typing import NamedTuple

from trainshed.core.events import Notice
from trainshed.core.redaction import Redactor
from trainshed.core.text import without_escapes
from trainshed.store.log_file import LogFile, Write

MAX_LINE_LENGTH = 64_000_000  # characters; of a longer line, only the end is read
_CURSOR_UP = "\x1b[A"
_CUT_COLOUR_CODE = re.compile(r"\x1b\[?[0-9;?]*+\Z")


class Line(NamedTuple):
    """One line as the page shows it."""

    offset: int  # of the entry that it belongs to
    number: int  # among that entry's lines, from 0
    at: float
    source: str  # empty for Trainshed's own
    text: str
    is_warning: bool = False
    is_open: bool = False  # its process's next write will replace it


def lines_of_notice(offset: int, notice: Notice) -> list[Line]:
    """The line of one of Trainshed's own messages, without secrets. A transfer's progress has none."""
    if notice.progress is not None:
        return []
    return [Line(offset, 0, notice.at, "", without_escapes(Redactor().message(notice.text)), notice.warning)]


def lines_of_write(log: LogFile, write: Write) -> list[Line]:
    """The lines that a write ends, and the one that it leaves open unless a later write continues that."""
    output = write.output
    if "\n" not in output.text and log.next_write(write):
        return []
    *finished, rest = (_start_of_line(log, write) + output.text).replace("\r\n", "\n").split("\n")
    texts, inner_bar = _without_inner_bars(finished)
    process = output.role or output.rank
    source = output.host if process is None else f"{output.host}:{process}"
    lines = [Line(write.start, number, output.at, source, _shown(text)) for number, text in texts.items()]
    open_text = _shown(rest or inner_bar)
    if open_text and not log.next_write(write):
        lines.append(Line(write.start, len(finished), output.at, source, open_text, is_open=True))
    return lines


def continuation(log: LogFile, write: Write) -> Write | None:
    """The write that adds to the line that this one leaves open. None also if it draws that line anew."""
    if write.output.text.endswith("\n"):
        return None
    following = log.next_write(write)
    if following and "\r" not in _plain(following.output.text.partition("\n")[0]):
        return following
    return None


def _start_of_line(log: LogFile, write: Write) -> str:
    """What earlier writes have put on the line that this one continues, as far back as it can still be seen."""
    pieces = []
    length = 0
    visible = _plain(write.output.text.partition("\n")[0])
    while "\r" not in visible:
        if length > MAX_LINE_LENGTH:
            pieces.append("…")
            break
        previous = log.previous_write(write)
        if not previous:
            break
        _, line_feed, piece = previous.output.text.rpartition("\n")
        pieces.append(piece)
        if line_feed:
            break
        length += len(piece)
        visible = _plain(piece + visible[:1])  # a carriage return at a piece's end counts only if text follows
        write = previous
    return "".join(reversed(pieces))


def _without_inner_bars(texts: list[str]) -> tuple[dict[int, str], str]:
    """The lines that stay, by their numbers, and the state of an inner progress bar if that comes last.

    tqdm goes down to an inner bar with line feeds, and back up after each refresh. So those add no lines.
    """
    kept = {}
    inner_bar = ""
    rows_to_skip = 0
    for number, text in enumerate(texts):
        rows_up = _rows_up(text)
        if rows_up:
            inner_bar = text
            rows_to_skip = rows_up - 1
        elif rows_to_skip and not text:
            rows_to_skip -= 1
        else:
            kept[number] = text
            inner_bar = ""
            rows_to_skip = 0
    return kept, inner_bar


def _rows_up(text: str) -> int:
    """By how many rows the codes at the end of a text move the cursor up."""
    rows = 0
    while text.endswith(_CURSOR_UP, 0, len(text) - rows * len(_CURSOR_UP)):
        rows += 1
    return rows


def _plain(text: str) -> str:
    """A text without colour codes, even one that its end cuts short, and without the cursor's moves at its end."""
    return _CUT_COLOUR_CODE.sub("", without_escapes(text)).rstrip("\r\b")


def _shown(text: str) -> str:
    """What is left of a line after its carriage returns and backspaces."""
    text = _plain(text).rpartition("\r")[2]
    if "\b" not in text:
        return text
    row = io.StringIO()
    for backspaces, characters in re.findall("(\b*)([^\b]+)", text):
        row.seek(max(0, row.tell() - len(backspaces)))
        row.write(characters)
    return row.getvalue()

"""A page of a log's lines, from its end or from anywhere in it, without reading the rest."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from trainshed.core import wire
from trainshed.core.events import LogEntry, Output
from trainshed.core.text import as_shown

_BLOCK_BYTES = 1 << 20
_LONGEST_LINE = 4000  # characters; a browser chokes on more


class Line(NamedTuple):
    """One line as the page shows it."""

    offset: int  # of the entry that it begins in
    at: float
    source: str  # empty for Trainshed's own
    text: str
    is_warning: bool = False


class Page(NamedTuple):
    """Lines of a log, and where in its file they lie."""

    lines: list[Line]
    start: int  # it covers these bytes of the file
    end: int
    size: int


def page(path: Path, *, before: int | None = None, after: int | None = None, query: str = "", count: int = 500) -> Page:
    """About `count` lines that hold `query`, in any case: the first after an offset, or else the last before one."""
    backwards = after is None
    with path.open("rb") as file:
        size = _whole_size(file)
        asked = before if backwards else after
        edge = size if asked is None else min(size, max(0, asked))
        blocks = _backwards(file, edge) if backwards else _forwards(file, edge, size)
        far_edge = 0 if backwards else size
        found: list[tuple[int, LogEntry]] = []
        matching_lines = 0
        for offset, end, entry in _candidates(blocks, query, backwards=backwards):
            found.append((offset, entry))
            matching_lines += len([text for text in entry.text.splitlines() or [""] if _holds(text, query)])
            if matching_lines >= count:
                far_edge = offset if backwards else end
                break
    found.sort(key=lambda pair: pair[0])
    shown = [line for line in _lines(found, joined=not query) if _holds(line.text, query)]
    return Page(shown, min(edge, far_edge), max(edge, far_edge), size)


def _holds(text: str, query: str) -> bool:
    return query.casefold() in text.casefold()


def _whole_size(file: BinaryIO) -> int:
    """The file's size without an entry that is still being written."""
    for start, block in _backwards(file, file.seek(0, 2)):
        if b"\n" in block:
            return start + block.rindex(b"\n") + 1
    return 0


def _backwards(file: BinaryIO, end: int) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole entries before `end`, the last first, each with its offset."""
    length = _BLOCK_BYTES >> 4
    while end > 0:
        start = max(0, end - length)
        file.seek(start)
        if start:
            start += len(file.readline())
        if start >= end:  # one entry is longer than this
            length *= 2
            continue
        yield start, file.read(end - start)
        end = start
        length = min(2 * length, _BLOCK_BYTES)


def _forwards(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole entries from `start` to `end`, each with its offset."""
    file.seek(start)
    while start < end:
        block = (file.read(_BLOCK_BYTES) + file.readline())[: end - start]
        if not block:
            return
        yield start, block
        start += len(block)


def _candidates(
    blocks: Iterator[tuple[int, bytes]], query: str, *, backwards: bool
) -> Iterator[tuple[int, int, LogEntry]]:
    """The entries that may hold the query, each with its start and its end.

    Only those are decoded whose bytes hold the longest word of the query that JSON leaves as it is.
    """
    needle = max(re.findall(r"[!#-\[\]-~]+", query), key=len, default="").lower().encode()
    decoder: wire.Decoder[LogEntry] = wire.Decoder(LogEntry, skip_damaged=True)
    for start, block in blocks:
        spans = _lines_holding(needle, block.lower())
        for first, last in reversed(spans) if backwards else spans:
            for entry in decoder.feed(block[first:last].rstrip(b"\n") + b"\n"):
                yield start + first, start + last, entry


def _lines_holding(needle: bytes, block: bytes) -> list[tuple[int, int]]:
    """The start and the end of each line of a block that holds the needle."""
    spans = []
    position = 0
    while position < len(block):
        hit = block.find(needle, position)
        if hit < 0:
            break
        line_end = block.find(b"\n", hit)
        position = len(block) if line_end < 0 else line_end + 1
        spans.append((block.rfind(b"\n", 0, hit) + 1, position))
    return spans


def _lines(entries: list[tuple[int, LogEntry]], *, joined: bool) -> list[Line]:
    """The entries' lines as a terminal would leave them.

    A progress bar shows its last state. With `joined`, a line that came in pieces is whole.
    """
    lines: list[Line] = []
    unfinished: dict[str, int] = {}
    for offset, entry in entries:
        if not isinstance(entry, Output):
            if entry.progress is None:
                lines.append(Line(offset, entry.at, "", entry.text, entry.warning))
            continue
        process = entry.role or entry.rank
        source = entry.host if process is None else f"{entry.host}:{process}"
        for text in entry.text.removesuffix("\n").split("\n"):
            index = unfinished.pop(source, None)
            if index is None:
                index = len(lines)
                lines.append(Line(offset, entry.at, source, ""))
            lines[index] = lines[index]._replace(text=lines[index].text + text)
        if joined and index is not None and not entry.text.endswith("\n"):
            unfinished[source] = index
    return [line._replace(text=_as_shown(line.text)) for line in lines]


def _as_shown(text: str) -> str:
    text = as_shown(text)
    return text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}… ({len(text):,} characters)"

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
    offset: int  # of the entry that it begins in
    at: float
    source: str  # empty for Trainshed's own
    text: str
    is_warning: bool = False


class Page(NamedTuple):
    lines: list[Line]
    start: int  # it covers these bytes of the file
    end: int
    size: int


def page(path: Path, *, before: int | None = None, after: int | None = None, query: str = "", count: int = 500) -> Page:
    """About `count` lines that hold `query`, in any case: the first after an offset, or else the last before one."""
    with path.open("rb") as file:
        size = _whole_size(file)
        edge = min(size, max(0, after if after is not None else size if before is None else before))
        blocks = _backwards(file, edge) if after is None else _forwards(file, edge, size)
        found: list[tuple[int, LogEntry]] = []
        lines, far = 0, 0 if after is None else size
        for offset, end, entry in _candidates(blocks, query, backwards=after is None):
            found.append((offset, entry))
            lines += sum(query.casefold() in text.casefold() for text in entry.text.splitlines() or [""])
            if lines >= count:
                far = offset if after is None else end
                break
    found.sort(key=lambda pair: pair[0])
    shown = [line for line in _lines(found, joined=not query) if query.casefold() in line.text.casefold()]
    return Page(shown, min(edge, far), max(edge, far), size)


def _whole_size(file: BinaryIO) -> int:
    """Without an entry that is still being written."""
    for start, block in _backwards(file, file.seek(0, 2)):
        if b"\n" in block:
            return start + block.rindex(b"\n") + 1
    return 0


def _backwards(file: BinaryIO, end: int) -> Iterator[tuple[int, bytes]]:
    """Blocks that start with an entry, each with its offset."""
    length = _BLOCK_BYTES >> 4
    while end > 0:
        file.seek(start := max(0, end - length))
        if start:
            start += len(file.readline())
        if start >= end:  # one entry is longer than this
            length *= 2
            continue
        yield start, file.read(end - start)
        end, length = start, min(2 * length, _BLOCK_BYTES)


def _forwards(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    file.seek(start)
    while start < end and (block := (file.read(_BLOCK_BYTES) + file.readline())[: end - start]):
        yield start, block
        start += len(block)


def _candidates(
    blocks: Iterator[tuple[int, bytes]], query: str, *, backwards: bool
) -> Iterator[tuple[int, int, LogEntry]]:
    """Only entries whose bytes hold the longest word of the query that JSON leaves as it is are decoded."""
    needle = max(re.findall(r"[!#-\[\]-~]+", query), key=len, default="").lower().encode()
    decoder: wire.Decoder[LogEntry] = wire.Decoder(LogEntry, skip_damaged=True)
    for start, block in blocks:
        spans, folded, position = [], block.lower(), 0
        while position < len(block) and (hit := folded.find(needle, position)) >= 0:
            position = block.find(b"\n", hit) + 1 or len(block)
            spans.append((block.rfind(b"\n", 0, hit) + 1, position))
        for first, last in reversed(spans) if backwards else spans:
            for entry in decoder.feed(block[first:last].rstrip(b"\n") + b"\n"):
                yield start + first, start + last, entry


def _lines(entries: list[tuple[int, LogEntry]], *, joined: bool) -> list[Line]:
    """As a terminal would leave them: a line that came in pieces is whole, and a progress bar shows its last state."""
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
            if (index := unfinished.pop(source, None)) is None:
                index = len(lines)
                lines.append(Line(offset, entry.at, source, ""))
            lines[index] = lines[index]._replace(text=lines[index].text + text)
        if joined and index is not None and not entry.text.endswith("\n"):
            unfinished[source] = index
    return [line._replace(text=_as_shown(line.text)) for line in lines]


def _as_shown(text: str) -> str:
    text = as_shown(text)
    return text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}… ({len(text):,} characters)"

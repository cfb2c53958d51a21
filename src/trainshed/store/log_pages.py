"""A page of a log's lines, from its end or from anywhere in it, at a cost that does not grow with the log."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from trainshed.core.events import Notice
from trainshed.store import log_lines
from trainshed.store.log import damage_notice
from trainshed.store.log_file import LogFile, Span, Write
from trainshed.store.log_lines import Line
from trainshed.store.log_selection import Selection

_BLOCK_BYTES = 1 << 20
# A page ends at either of these, however few lines it has. So a search shows its first matches early, and costs
# nothing more once nobody asks for its next page.
_MAX_PAGE_BYTES = 64 << 20
_MAX_PAGE_ENTRIES = 5000
_SHOWN_LENGTH = 4000  # characters of a line; a browser chokes on more
_SHOWN_BEFORE_MATCH = 200


class Page(NamedTuple):
    """Lines of a log, and where in its file they lie."""

    lines: list[Line]
    start: int  # it covers these bytes of the file
    end: int
    size: int
    outdated: list[int]  # the offsets of earlier entries whose open lines are open no more


def page(
    path: Path,
    *,
    before: int | None = None,
    after: int | None = None,
    query: str = "",
    host: str | None = None,
    rank: int | None = None,
    count: int = 500,
) -> Page:
    """Up to about `count` lines of a `Selection`: the first after an offset, or else the last before one."""
    with path.open("rb") as file:
        log = LogFile(file, _BLOCK_BYTES)
        reader = _PageReader(path, log, Selection(query, host, rank), count)
        if after is not None:
            return reader.read_after(min(after, log.size))
        return reader.read_before(log.size if before is None else min(before, log.size))


class _PageReader:
    """Gathers the lines of one page."""

    def __init__(self, path: Path, log: LogFile, selection: Selection, count: int) -> None:
        self._path = path
        self._log = log
        self._selection = selection
        self._count = count
        self._lines: list[Line] = []
        self._visited: set[int] = set()  # the offsets of entries
        self._candidates_left = _MAX_PAGE_ENTRIES

    def read_after(self, start: int) -> Page:
        """The page that starts at an offset."""
        end = start
        for block in self._log.blocks_after(start, start + _MAX_PAGE_BYTES):
            # The last block may pass the page's limit, but not by as much again.
            last = self._fill(self._selection.candidates(block), start + 2 * _MAX_PAGE_BYTES)
            end = last[1] if last else block.end
            if last:
                break
        earlier = self._log.last_writes(start) if start < end else []
        outdated = [write.start for write in earlier if self._log.next_write(write)]
        return self._page(start, end, earlier, outdated)

    def read_before(self, end: int) -> Page:
        """The page that ends at an offset."""
        start = end
        for block in self._log.blocks_before(end, end - _MAX_PAGE_BYTES):
            last = self._fill(reversed(self._selection.candidates(block)), end)
            start = last[0] if last else block.start
            if last:
                break
        earlier = self._log.last_writes(start) if self._selection.query else []
        return self._page(start, end, earlier, [])

    def _fill(self, candidates: Iterable[Span], limit: int) -> Span | None:
        """Add the lines of entries until the page is full, and return the entry that has filled it."""
        for span in candidates:
            if span[0] not in self._visited:
                self._add_entry(span, limit)
            self._candidates_left -= 1
            if len(self._lines) >= self._count or not self._candidates_left:
                return span
        return None

    def _add_entry(self, span: Span, limit: int) -> None:
        entry = self._log.entry(span) or damage_notice(self._path, at=0)
        if not self._selection.includes(entry):
            return
        if isinstance(entry, Notice):
            self._add_lines(log_lines.lines_of_notice(span[0], entry))
            return
        write = Write(*span, entry)
        self._add_write(write)
        self._follow(write, limit)

    def _follow(self, write: Write, limit: int) -> None:
        """In a search, go on to the write that ends an open line, since the line belongs to that one."""
        while self._selection.query:
            following = log_lines.continuation(self._log, write)
            if not following or following.start >= limit or following.start in self._visited:
                return
            write = following
            self._add_write(write)

    def _add_write(self, write: Write) -> None:
        self._visited.add(write.start)
        self._add_lines(log_lines.lines_of_write(self._log, write))

    def _add_lines(self, lines: list[Line]) -> None:
        for line in lines:
            match = self._selection.pattern.search(line.text)
            if match:
                self._lines.append(line._replace(text=_shortened(line.text, match.span())))

    def _page(self, start: int, end: int, earlier: list[Write], outdated: list[int]) -> Page:
        """The lines that belong between two offsets. A match may have begun in one of the `earlier` writes' lines."""
        for write in earlier:
            if self._selection.includes(write.output):
                self._follow(write, end)
        lines = sorted(line for line in self._lines if start <= line.offset < end)
        return Page(lines, start, end, self._log.size, outdated)


def _shortened(text: str, match: Span) -> str:
    """As much of a line as is shown: its start, or the part with the match if that lies further on."""
    if len(text) <= _SHOWN_LENGTH:
        return text
    match_start, match_end = match
    start = 0 if match_end <= _SHOWN_LENGTH else max(0, match_start - _SHOWN_BEFORE_MATCH)
    end = start + _SHOWN_LENGTH
    opening = "…" if start else ""
    closing = "…" if end < len(text) else ""
    amount = f"over {log_lines.MAX_LINE_LENGTH:,}" if len(text) > log_lines.MAX_LINE_LENGTH else f"{len(text):,}"
    return f"{opening}{text[start:end]}{closing} ({amount} characters)"

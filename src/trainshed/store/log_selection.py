"""Which lines of a log are wanted, and which entries are worth decoding to find them."""

import json
import re

from trainshed.core.events import LogEntry, Output
from trainshed.store.log_file import Block, Span, stored_fields

_MAX_PATTERN_LENGTH = 100  # characters of a query; the rest is checked only in the decoded line
_MANY_ENTRIES = 100

# Patterns for an entry's JSON, in lower case.
_COLOUR_CODES = rb"(?:\\u001b\[[0-9;?]*[a-z])*+"
_CUT_COLOUR_CODE = rb"(?:\\u001b\[?[0-9;?]*)?"
_END_IN_MID_LINE = rb'(?<![^\\]\\n)"(?:}|,"role")'
_OVERWRITING = re.compile(rb"\\b(?!\\[br])")  # text after a backspace
_CONTROL_CODE = re.compile(rb"\\(?:b|u001b)")
_NO_LINE_FEED_AT_END = re.compile(rb'}(?<![^\\]\\n"})\n')


class Selection:
    """The lines that hold `query`, in any case, and come from `host` and `rank`. What is not given narrows nothing."""

    def __init__(self, query: str = "", host: str | None = None, rank: int | None = None) -> None:
        self.query = query
        self.pattern = re.compile(re.escape(query), re.IGNORECASE)
        self._host = host
        self._rank = rank
        characters = [_stored_character(character) for character in query[:_MAX_PATTERN_LENGTH]]
        self._whole_query = re.compile(b"".join(characters))
        self._cut_query = _cut_pattern(characters)
        fields = {name: value for name, value in (("host", host), ("rank", rank)) if value is not None}
        self._stored_source = stored_fields(**fields) if fields else b""

    def includes(self, entry: LogEntry) -> bool:
        """Whether an entry's source is wanted. Trainshed's own messages come from no host or rank."""
        if isinstance(entry, Output):
            return self._host in (None, entry.host) and self._rank in (None, entry.rank)
        return self._host is None and self._rank is None

    def candidates(self, block: Block) -> list[Span]:
        """Entries of a block, in order, among which each wanted line has its end or the start of its match."""
        if self._stored_source not in block.data:
            return []
        if not self.query:
            return self._line_ends(block)
        matches = self._matches(Block(block.start, block.data.lower()))
        if len(matches) < _MANY_ENTRIES:
            return matches
        return min(matches, self._line_ends(block), key=len)  # each refresh of a progress bar may match

    def _matches(self, block: Block) -> list[Span]:
        """The entries of a block in lower case in which a match may start."""
        if _CONTROL_CODE.search(block.data) or _NO_LINE_FEED_AT_END.search(block.data):
            return sorted({*block.spans_holding(self._cut_query), *block.spans_holding(_OVERWRITING)})
        return block.spans_holding(self._whole_query)  # several times as quick

    def _line_ends(self, block: Block) -> list[Span]:
        """The entries that a line may belong to: all but the writes that a later one in the block continues."""
        spans = block.last_writes()
        start = block.start
        for stored in block.data.split(b"\n")[:-1]:
            end = start + len(stored) + 1
            if self._stored_source in stored and not _is_part_of_line(stored):
                spans.add((start, end))
            start = end
        return sorted(spans)


def _is_part_of_line(stored: bytes) -> bool:
    """Whether an entry is surely a process's, is not torn, and holds no line feed."""
    return b"\\n" not in stored and stored.startswith(b'{"type":"Output"') and stored.endswith(b'"}')


def _cut_pattern(characters: list[bytes]) -> re.Pattern[bytes]:
    """A pattern for characters that colour codes may stand between, and that the entry's end may cut short."""
    at_end = b"(?=%s%s)" % (_CUT_COLOUR_CODE, _END_IN_MID_LINE)
    others = [b"%s(?:%s|%s)" % (_COLOUR_CODES, character, at_end) for character in characters[1:]]
    return re.compile(b"".join(characters[:1] + others))


def _stored_character(character: str) -> bytes:
    """A pattern for a character in JSON, in any case."""
    cases = {character, character.lower(), character.upper(), character.casefold()}
    spellings = {re.escape(json.dumps(case)[1:-1].lower()) for case in cases}
    return f"(?:{'|'.join(sorted(spellings))})".encode()

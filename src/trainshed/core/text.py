"""Text for people: what processes print, made safe to show, and counts, sizes and times in words.

Every job loads this module and seldom needs the libraries, so those are imported where they are used.
"""

import re

# Control characters but the tab and the line feed, and the marks that reverse the direction of what follows.
_UNPRINTABLE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
_FORMULA = r"\s*[=+@-]|[\t\r]"
_SIGNED_NUMBER = r"(?i)\s*[-+](?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|inf|infinity|nan|)\s*"


def printable(text: str) -> str:
    """The text with each character that a terminal would obey written as an escape. Lines stay lines."""
    if text.isprintable():
        return text
    return re.sub(_UNPRINTABLE, lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """As `printable`, for a name or a value that must not pass for several lines."""
    return printable(text).replace("\n", "\\n")


def spreadsheet_text(cell: str) -> str:
    """A CSV cell that no spreadsheet runs as a formula: an apostrophe marks it as text. Numbers stay as they are."""
    is_formula = re.match(_FORMULA, cell) and not re.fullmatch(_SIGNED_NUMBER, cell)
    return f"'{cell}" if is_formula else cell


def without_escapes(text: str) -> str:
    """The text without a terminal's colour and cursor codes."""
    if "\x1b" not in text:
        return text
    import click

    return click.unstyle(text)


def as_shown(line: str) -> str:
    """A line of output as a terminal would leave it, so that a progress bar counts once."""
    return without_escapes(line).replace("\b", "").rstrip("\r").rpartition("\r")[2]


def counted(count: int, noun: str) -> str:
    """A number with its noun: "1 file", "1,200 files"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some_of(names: list[str], limit: int = 5, separator: str = ", ") -> str:
    """The first `limit` names, and how many are left out: "a, b and 3 more"."""
    shown = separator.join(names[:limit])
    if len(names) > limit:
        return f"{shown} and {len(names) - limit:,} more"
    return shown


def size_text(size: float) -> str:
    """A number of bytes in decimal units: "432 B", "43.4 kB"."""
    if size < 1000:  # humanize would write "Bytes", which does not suit a table or a rate
        return f"{size:.0f} B"
    import humanize

    return humanize.naturalsize(size)


def brief_duration(seconds: float) -> str:
    """As `duration_text`, but in milliseconds below a second: "0.4 ms", "250 ms"."""
    milliseconds = seconds * 1000
    if milliseconds < 10:
        return f"{milliseconds:.1f} ms"
    if milliseconds < 999.5:  # any more would be rounded to 1000
        return f"{milliseconds:.0f} ms"
    return duration_text(seconds)


def duration_text(seconds: float) -> str:
    """A length of time in at most two units: "4.2 s", "3 min 5 s", "2 h 10 min"."""
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {seconds} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min"

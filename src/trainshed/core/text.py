"""Small facts about text that processes print and people read."""

import re

# Control characters but the tab and the line feed, and the marks that reverse the direction of what follows.
_UNPRINTABLE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
_FORMULA = r"\s*[=+@-]|[\t\r]"
_SIGNED_NUMBER = r"(?i)\s*[-+](?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|inf|infinity|nan|)\s*"


def printable(text: str) -> str:
    """The text with each character that a terminal would obey written as an escape. Lines stay lines."""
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
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text) if "\x1b" in text else text


def as_shown(line: str) -> str:
    """As a terminal would leave it: a progress bar counts once."""
    return without_escapes(line).replace("\b", "").rstrip("\r").rpartition("\r")[2]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some_of(names: list[str], limit: int = 5, separator: str = ", ") -> str:
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + rest


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def brief_duration(seconds: float) -> str:
    """As `duration_text`, for times that may be far below a second."""
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms" if seconds < 0.9995 else duration_text(seconds)


def duration_text(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"

"""What a cell holds, and numbers as each country writes them."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum
from functools import lru_cache

MISSING_MARKS = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None"})

_WITHOUT_VALUE = MISSING_MARKS | {"", "NaN", "nan", "?", "-"}
_LONGEST_NUMBER = 400  # characters. Longer cells are text, and would fill the cache
_FULL_WIDTH_OFFSET = 0xFEE0  # from a sign or a digit to its East Asian form
_AS_ASCII = {ord("\N{MINUS SIGN}"): ord("-")} | {code + _FULL_WIDTH_OFFSET: code for code in b"+,-.0123456789"}
_ACCOUNTANTS_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")  # (1.50) or 1.50-
# For each decimal mark: what may stand between the thousands, and the pattern of a whole number.
_GROUP_MARKS = {".": "[,'\u2019\u00a0\u202f]", ",": "[. '\u2019\u00a0\u202f]"}
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:(?:[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[0-9]+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"(?:e[-+]?[0-9]+)?|inf|infinity)",
        re.IGNORECASE,
    )
    for mark, group in _GROUP_MARKS.items()
}


class Kind(Enum):
    """What a cell holds."""

    MISSING = "missing"
    NUMBER = "number"
    TEXT = "text"


class AmbiguousNumberError(ValueError):
    """A number such as 1,234 in a file that does not show its decimal mark."""


def reading(cell: str, mark: str) -> str | None:
    """The cell as Python reads numbers, if it is a number with this decimal mark."""
    text = cell.strip()
    if not text.isascii():
        text = text.translate(_AS_ASCII)
    negative = _ACCOUNTANTS_NEGATIVE.fullmatch(text) if mark in text else None
    if negative:
        text = f"-{negative[1] or negative[2]}"
    if not _NUMBERS[mark].fullmatch(text):
        return None
    return re.sub(_GROUP_MARKS[mark], "", text).replace(",", ".")


def kind_of(cell: str) -> Kind:
    return _kind_of_short(cell) if len(cell) < _LONGEST_NUMBER else Kind.TEXT


@lru_cache(maxsize=1 << 15)
def _kind_of_short(cell: str) -> Kind:
    if cell.strip() in _WITHOUT_VALUE:
        return Kind.MISSING
    return Kind.NUMBER if reading(cell, ".") or reading(cell, ",") else Kind.TEXT


def holds_numbers(column: Iterable[str]) -> bool:
    """Whether there is a number in it, and no text."""
    return set(map(kind_of, column)) - {Kind.MISSING} == {Kind.NUMBER}


def decimal_mark(numbers: Sequence[str], separator: str) -> str | None:
    """The mark that a file's numbers show, or None if they show neither or both."""
    with_commas = [cell for cell in numbers if "," in cell]
    if not with_commas and separator != ";":
        return "."
    shows_comma = any(not reading(cell, ".") for cell in with_commas)
    shows_point = any(not reading(cell, ",") for cell in numbers if "." in cell or "," in cell)
    if shows_comma == shows_point:
        return None
    return "," if shows_comma else "."


def plain_number(cell: str, mark: str | None) -> str:
    """A number with a decimal point and no grouping. Any other cell stays as it is."""
    if cell.isascii() and cell.isdigit():
        return cell
    if mark:
        return reading(cell, mark) or cell
    with_point = reading(cell, ".")
    with_comma = reading(cell, ",")
    if with_point and with_comma and with_point != with_comma:
        raise AmbiguousNumberError(f'"{cell}" may be {with_point} or {with_comma}')
    return with_point or with_comma or cell

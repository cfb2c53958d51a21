"""Telling a table's titles and header from its data."""

from collections.abc import Sequence
from itertools import pairwise

from trainshed.core.errors import InputError
from trainshed.inference.tables.cells import Kind, holds_numbers, kind_of
from trainshed.inference.tables.separators import Row, usual_width

_MOST_TITLE_LINES = 20
_YEARS = range(1900, 2100)
_LEAST_COUNTED_ROWS = 4


def plain_name(name: str) -> str:
    """A column's name without what differs between two savings of it. NumPy starts a header with "#"."""
    return " ".join(name.removeprefix("#").split()).casefold()


def column(rows: Sequence[Row], index: int) -> list[str]:
    """The cells at this index, of the rows that are long enough to have one."""
    return [row.cells[index] for row in rows if index < len(row.cells)]


def find_header(place: str, rows: Sequence[Row], names: Sequence[str], *, is_promised: bool) -> int | None:
    """The header's index, or None if all rows are data. Raises `InputError` where that cannot be told.

    `names` are the model's columns. `is_promised` means that the user has said that there is a header.
    """
    candidates = [index for index, row in enumerate(rows[: _MOST_TITLE_LINES + 1]) if row.filled]
    if not candidates:
        return None
    named = _row_of_names(rows, candidates, names)
    found = named
    if found is None:
        found = next((index for index in candidates if _is_header(rows[index], rows[index + 1 :])), None)
    if found is not None and _are_titles(rows[:found], rows[found], is_certain=named is not None):
        return found
    if is_promised:
        return next((index for index in candidates if not _is_set_apart(rows, index)), candidates[0])
    if found is not None:
        raise InputError(
            f"{place}: line {rows[found].line} looks like a header, and what is above it like data."
            f" Add --skip-lines {rows[found].line - 1} if the table starts there, or --no-header if all of it is data."
        )
    first, *below = rows[candidates[0] :]
    doubt = _doubt(first, below)
    if doubt:
        raise InputError(
            f"{place}: cannot tell whether line {first.line}, {first.text[:60]!r}, is a header or data: {doubt}."
            " Add --header or --no-header; --skip-lines N passes over a title."
        )
    return None


def refuse_units(place: str, below_header: Sequence[Row]) -> None:
    """Raise `InputError` if the header goes on in a second row, which would get an answer."""
    rows = [row for row in below_header if row.filled]
    if len(rows) < 2 or len(rows[0].cells) == 1 or Kind.NUMBER in map(kind_of, rows[0].cells):
        return
    first, *below = rows
    has_dashes = [cell.strip() for cell in first.cells].count("-") > 1  # as for columns that have no unit
    if _has_text_above_numbers(first, below) or (has_dashes and Kind.NUMBER in map(kind_of, below[0].cells)):
        raise InputError(
            f"{place}: line {first.line} has no numbers, and may be the header's units. Remove it, or empty"
            " the cells that have no value."
        )


def _row_of_names(rows: Sequence[Row], candidates: Sequence[int], names: Sequence[str]) -> int | None:
    """The row that holds most of the model's names. Names that are numbers prove nothing."""
    wanted = {plain_name(name) for name in names if kind_of(name) is Kind.TEXT}

    def matches(index: int) -> int:
        cells = rows[index].cells
        count = len(wanted.intersection(map(plain_name, cells)))
        return count if count == len(wanted) or Kind.NUMBER not in map(kind_of, cells) else 0

    best = max(candidates, key=matches)
    return best if matches(best) else None


def _is_header(row: Row, below: Sequence[Row]) -> bool:
    """Whether it names every column, above at least one of numbers or beside an index that counts the rows."""
    below = [other for other in below if other.filled]
    is_indexed = not row.cells[0].strip() and _counts_from_zero(column(below, 0))
    if is_indexed and _counts_from_zero(row.cells[1:]):
        return True
    if any(kind_of(cell) is not Kind.TEXT for cell in row.filled) or _recurs(row, below):
        return False
    for index in range(1, usual_width(below)):
        has_name = index < len(row.cells) and row.cells[index].strip()
        if not has_name and any(map(str.strip, column(below, index))):
            return False
    return is_indexed or _has_text_above_numbers(row, below)


def _are_titles(rows: Sequence[Row], header: Row, *, is_certain: bool) -> bool:
    """Whether the rows above a header cannot be data: they start with text, and are shorter or set apart."""
    is_apart = is_certain or (bool(rows) and not rows[-1].filled)
    for row in rows:
        kinds = list(map(kind_of, row.filled))
        if not kinds:
            continue
        is_shorter = len(kinds) < len(header.filled)
        if kinds[0] is not Kind.TEXT or not (is_shorter or (is_apart and Kind.NUMBER not in kinds)):
            return False
    return True


def _is_set_apart(rows: Sequence[Row], index: int) -> bool:
    """Whether it is a lone text above a wider table, which a spreadsheet has padded or a blank line follows."""
    row = rows[index]
    width = usual_width(rows)
    if width == 1 or row.filled != row.cells[:1]:
        return False
    is_above_blank = index + 1 < len(rows) and not rows[index + 1].filled
    return len(row.cells) == width or is_above_blank


def _doubt(first: Row, below: Sequence[Row]) -> str | None:
    """Why a first row that is no evident header may still be one."""
    below = [row for row in below if row.filled]
    kinds = list(map(kind_of, first.cells))
    if _has_text_above_numbers(first, below):
        if len(first.cells) == 1 and usual_width(below) == 2:
            return "it has one cell, and the rows have two (if those are decimal commas, add --decimal ,)"
        return "it has text where the other rows have numbers"
    if Kind.NUMBER in kinds:
        return _doubt_of_numbers(first, below)
    if Kind.TEXT not in kinds or _recurs(first, below):
        return None
    gaps = [index for index, kind in enumerate(kinds) if kind is Kind.MISSING and holds_numbers(column(below, index))]
    if gaps == [0] and not first.cells[0] and all(map(str.isdigit, column(below, 0))):
        return "its first cell is empty, as above an index"
    return None if gaps else "no column of numbers shows a difference"


def _doubt_of_numbers(first: Row, below: Sequence[Row]) -> str | None:
    """Why a first row that holds numbers may still be a header."""
    numbers = [cell.strip() for cell in first.cells if kind_of(cell) is Kind.NUMBER]
    if not below or not all(number.isascii() and number.isdigit() for number in numbers):
        return None
    if len(numbers) == 1 and len(first.filled) > 1:
        return None
    if _counts_from_zero(numbers):
        every_cell = [cell for row in (first, *below) for cell in row.cells]
        if len(below) >= _LEAST_COUNTED_ROWS and _counts_from_zero(every_cell):
            return None  # the rows go on counting, so it is the first of them
        return "pandas gives these names to columns that have none"
    years = list(map(int, numbers))
    if len(years) > 1 and years[0] in _YEARS and all(later == earlier + 1 for earlier, later in pairwise(years)):
        return "its numbers may be years that name the columns"
    return None


def _has_text_above_numbers(row: Row, below: Sequence[Row]) -> bool:
    """Whether any of its texts stands above a column of numbers."""
    texts = [index for index, cell in enumerate(row.cells) if kind_of(cell) is Kind.TEXT]
    return any(holds_numbers(column(below, index)) for index in texts)


def _recurs(row: Row, below: Sequence[Row]) -> bool:
    """Whether one of its texts comes again in its column, as a category does and a name does not."""
    others = [other for other in below if other.cells != row.cells]
    return any(kind_of(cell) is Kind.TEXT and cell in column(others, index) for index, cell in enumerate(row.cells))


def _counts_from_zero(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2 and so on, as the index and the default names of pandas are."""
    return bool(cells) and all(cell.strip() == str(number) for number, cell in enumerate(cells))

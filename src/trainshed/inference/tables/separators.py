"""Splitting lines into cells, and finding the separator that does it."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from trainshed.core.errors import InputError
from trainshed.inference.tables.cells import Kind, kind_of
from trainshed.inference.tables.settings import Choices, ModelInput

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}  # with their names in messages

_LEAST_REGULAR_SHARE = 2 / 3  # of the rows of a table, from its first on, that have the usual width
_NO_TABLE = (0, 0.0)  # a score

csv.field_size_limit(1 << 30)  # lines have a limit of their own


class Row(NamedTuple):
    """One row of a table, as it is written and as its cells."""

    line: int  # that it starts on
    text: str
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        """Whether it is an empty line, as against a row of empty cells."""
        return not self.text.strip(" ")

    @property
    def filled(self) -> list[str]:
        """The cells that are not empty."""
        return [cell for cell in self.cells if cell.strip()]


def split(place: str, lines: Iterable[str], separator: str, first_line: int) -> Iterator[Row]:
    """The rows, blank ones included. A quoted cell may hold line ends."""
    taken: list[str] = []

    def noted_lines() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    number = first_line
    try:
        for cells in csv.reader(noted_lines(), delimiter=separator, strict=True):
            yield Row(number, "".join(taken).rstrip("\r\n"), cells)
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise InputError(f"{place}, line {number}, is not CSV: {error}.") from None


def sample(head: Sequence[str], separator: str, first_line: int = 1) -> list[Row]:
    """The rows in a file's first lines, which may end inside a quoted cell."""
    rows = []
    with suppress(InputError):
        for row in split("", head, separator, first_line):
            rows.append(row)
    return rows


def usual_width(rows: Sequence[Row]) -> int:
    """How many cells most rows have. The first half is left out, since it may be titles."""
    widths = [len(row.cells) for row in rows if not row.is_blank] or [1]
    return Counter(widths[len(widths) // 2 :]).most_common(1)[0][0]


def find_separator(place: str, head: Sequence[str], choices: Choices, model: ModelInput) -> str:
    """The separator that makes the longest table of these lines; between equals, that which gives more numbers."""
    present = [separator for separator in SEPARATORS if any(separator in line for line in head)]
    if present == [","] and _is_one_column_of_decimals(place, head, choices, model):
        return ";"
    if present in ([], [","]):
        return ","
    scores = {separator: _score(sample(head, separator)) for separator in present}
    top = max(scores.values())
    best = [separator for separator in present if scores[separator] == top]
    if top == _NO_TABLE:
        return ","
    if len(best) > 1:
        either = " or by ".join(SEPARATORS[separator] for separator in best)
        raise InputError(f"{place} may be separated by {either}. Say which with --separator.")
    return best[0]


def _score(rows: Sequence[Row]) -> tuple[int, float]:
    """How well rows make a table: the longest run of one width, and the share of numbers in rows of that width."""
    width = usual_width(rows)
    if width == 1:
        return _NO_TABLE
    fits = [len(row.cells) == width for row in rows if not row.is_blank]
    below_titles = len(fits) - fits.index(True)
    if fits.count(True) < _LEAST_REGULAR_SHARE * below_titles:
        return _NO_TABLE
    longest_run = max(len(list(run)) for is_fitting, run in groupby(fits) if is_fitting)
    kinds = [kind_of(cell) for row in rows if len(row.cells) == width for cell in row.cells]
    return longest_run, kinds.count(Kind.NUMBER) / len(kinds)


def _is_one_column_of_decimals(place: str, head: Sequence[str], choices: Choices, model: ModelInput) -> bool:
    """Whether each comma is a decimal comma. A spreadsheet writes no separator for a lone column."""
    if choices.decimal == "." or any(kind_of(line) is not Kind.NUMBER for line in head if "," in line):
        return False
    if choices.decimal == ",":
        return True
    if model.width != 1 or model.has_handler:
        return False
    if all("," in line for line in head if line.strip()):
        raise InputError(f"The model takes one column, and {place} has two. If it has decimal commas, add --decimal ,")
    return True

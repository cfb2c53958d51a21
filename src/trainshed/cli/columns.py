"""Tables that fit the terminal. Cells may hold colours, so users' text must have been made printable first."""

import math
import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property

import click

_GAP = "  "


class Column:
    """A title and a cell for each row. Numbers are aligned to the right."""

    def __init__(self, title: str, cells: list[str], *, is_numbers: bool = False) -> None:
        self.title = title
        self.cells = cells
        self._is_numbers = is_numbers

    @cached_property
    def width(self) -> int:
        return max(map(_length, [self.title, *self.cells]))

    def padded(self, text: str) -> str:
        padding = " " * (self.width - _length(text))
        return padding + text if self._is_numbers else text + padding


def terminal_width() -> float:
    """The room for a line. A pipe or a file has any room, unless COLUMNS is set."""
    return shutil.get_terminal_size(fallback=(0, 0)).columns or math.inf


def width_of(columns: Sequence[Column]) -> int:
    return sum(column.width for column in columns) + len(_GAP) * (len(columns) - 1)


def fitting(fixed: list[Column], optional: list[Column], room: float) -> list[Column]:
    """As many of the optional columns, from the first on, as there is room for beside the fixed ones."""
    taken: list[Column] = []
    for column in optional:
        if width_of([*fixed, *taken, column]) > room:
            break
        taken.append(column)
    return taken


def heading(columns: Sequence[Column]) -> str:
    return click.style(_GAP.join(column.padded(column.title) for column in columns).rstrip(), bold=True)


def lines(columns: Sequence[Column]) -> Iterator[str]:
    """The line of each row."""
    for cells in zip(*(column.cells for column in columns), strict=True):
        yield _GAP.join(column.padded(cell) for column, cell in zip(columns, cells, strict=True)).rstrip()


def _length(text: str) -> int:
    return len(click.unstyle(text) if "\x1b" in text else text)

"""A request's rows with their columns' names, and choosing the columns that go to the model."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

from trainshed_job.serving.messages import RefusalError

_MOST_NAMES_LISTED = 10


def listed(names: Sequence[str]) -> str:
    """The first few names, and how many are left out."""
    shown = ", ".join(names[:_MOST_NAMES_LISTED])
    return f"{shown} and {len(names) - _MOST_NAMES_LISTED} more" if len(names) > _MOST_NAMES_LISTED else shown


def _plain(name: str) -> str:
    """A name without its case and spacing, as `trainshed predict` compares those of a CSV header."""
    return " ".join(name.split()).casefold()


class Table(NamedTuple):
    """Rows whose columns have names."""

    names: list[str]
    rows: list[Any]  # lists in the order of `names`, or dicts by name
    odd_row: int | None = None  # the number of the first dict whose keys are not `names`, in that order

    def has_only(self, wanted: Sequence[str]) -> bool:
        """Whether it has these columns and no others, in any order."""
        return sorted(map(_plain, self.names)) == sorted(map(_plain, wanted))

    def unused(self, wanted: Sequence[str]) -> list[str]:
        """The names of the columns that `by_name` leaves out."""
        chosen = set(self._indexes(wanted))
        return [name for index, name in enumerate(self.names) if index not in chosen]

    def by_name(self, wanted: Sequence[str]) -> list[list[Any]]:
        """The rows, with these columns in this order."""
        return self._cells(self._indexes(wanted))

    def in_order(self) -> list[list[Any]]:
        """The rows with all their columns, for a model that knows no names."""
        if self.odd_row:
            raise RefusalError(
                f"Row {self.odd_row} has other names than the rows before it, or in another order. The model does not"
                " know its columns' names, so every row must give them in the model's order."
            )
        numbers = [str(number) for number in range(len(self.names))]
        if sorted(self.names) == sorted(numbers):  # pandas' names for an array's columns, in whatever order
            return self.by_name(numbers)
        return self._cells(range(len(self.names)))

    def _indexes(self, wanted: Sequence[str]) -> list[int]:
        """Where each wanted column is. Case and spacing count only if a name matches with them."""
        exact: dict[str, list[int]] = {}
        alike: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            exact.setdefault(name, []).append(index)
        wanted_names = set(wanted)
        for index, name in enumerate(self.names):
            if name not in wanted_names:
                alike.setdefault(_plain(name), []).append(index)
        indexes = []
        absent = []
        for name in wanted:
            found = exact.get(name) or alike.pop(_plain(name), [])
            if len(found) > 1:
                raise RefusalError(f"The rows have {len(found)} columns named {name}. Rename or remove all but one.")
            indexes += found
            if not found:
                absent.append(name)
        if absent:
            held = listed(self.names)
            raise RefusalError(f"The rows have no {listed(absent)}, which the model needs. They have {held}.")
        return indexes

    def _cells(self, indexes: Sequence[int]) -> list[list[Any]]:
        """The rows with these columns. A null is a missing value, and becomes NaN."""
        if not (self.rows and indexes):
            raise RefusalError("The body holds no rows.")
        keys = [self.names[index] for index in indexes] if isinstance(self.rows[0], dict) else indexes
        chosen = []
        for number, row in enumerate(self.rows, 1):
            try:
                chosen.append([math.nan if row[key] is None else row[key] for key in keys])
            except KeyError as error:
                raise RefusalError(f"Row {number} has no {error.args[0]}. Write null for a missing value.") from None
        return chosen

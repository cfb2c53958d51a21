"""Reads the tables that JSON holds in pandas' forms: `records`, `split`, and columns as lists or by their index."""

from __future__ import annotations

import re
from typing import Any, Sequence

from trainshed_job.serving.messages import RefusalError
from trainshed_job.serving.tables import Table, listed

_SPLIT_KEYS = {"columns", "index", "data"}
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,19}")
_SEND_SPLIT = 'Send to_json(orient="split"), which leaves no doubt.'
_MOST_ROWS_SORTED_BY_CHANCE = 10  # no shuffle leaves more rows in the order of their labels as text


def is_split(value: Any) -> bool:
    """Whether a JSON value has the keys of `to_json(orient="split")`, whose index may be left out."""
    return isinstance(value, dict) and {"columns", "data"} <= value.keys() <= _SPLIT_KEYS


def table_of(value: Any, model_names: Sequence[str]) -> Table | None:
    """The table that a JSON value holds, or None if it names no columns. `model_names` settle what is a column."""
    if isinstance(value, list):
        return _from_records(value) if value and isinstance(value[0], dict) else None
    if not isinstance(value, dict):
        return None
    if is_split(value) and not {"columns", "data"} <= set(model_names):
        return _from_split(value["columns"], value["data"])
    if all(isinstance(column, dict) for column in value.values()):
        return _from_labelled_columns(value, model_names)
    if all(isinstance(column, list) for column in value.values()):
        return _from_columns(value)
    return _from_records([value])


def _from_records(records: list[Any]) -> Table:
    """The table of a list of objects. Its columns are those of the first."""
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise RefusalError(f"Row {number} is not an object, and row 1 is.")
    names = list(records[0])
    odd_row = next((number for number, record in enumerate(records, 1) if list(record) != names), None)
    return Table(names, records, odd_row)


def _from_split(names: Any, rows: Any) -> Table:
    if not (isinstance(names, list) and isinstance(rows, list)):
        raise RefusalError('"columns" must be a list of names, and "data" a list of rows.')
    for number, row in enumerate(rows, 1):
        if not (isinstance(row, list) and len(row) == len(names)):
            raise RefusalError(f'Row {number} must be a list of {len(names)} values, one for each of "columns".')
    return Table(list(map(str, names)), rows)


def _from_columns(columns: dict[str, list[Any]]) -> Table:
    first, *others = columns
    for name in others:
        if len(columns[name]) != len(columns[first]):
            raise RefusalError(
                f"The column {name} has {len(columns[name])} values, and {first} has {len(columns[first])}."
            )
    return Table(list(columns), list(map(list, zip(*columns.values()))))


def _from_labelled_columns(columns: dict[str, dict[str, Any]], model_names: Sequence[str]) -> Table:
    """The table of a plain `to_json()`, in which each column is an object with the index's labels as its keys."""
    first, *others = columns
    labels = list(columns[first])
    if model_names:
        is_by_index = not set(model_names) <= columns.keys() and set(model_names) <= set(labels)
    else:
        is_by_index = _are_numbers(list(columns)) and not _are_numbers(labels)
    if is_by_index:
        raise RefusalError(f'The body seems to hold rows by their index, as orient="index" gives. {_SEND_SPLIT}')
    for name in others:
        if list(columns[name]) != labels:
            raise RefusalError(
                f"The columns {first} and {name} have different rows, or in another order. {_SEND_SPLIT}"
            )
    labels = _in_row_order(labels, list(columns))
    return Table(list(columns), [[column[label] for column in columns.values()] for label in labels])


def _in_row_order(labels: list[str], names: list[str]) -> list[str]:
    """The labels in the order of the frame's rows, which the answers must have.

    That is the order in which pandas wrote them, also for a shuffled frame. But a program that has passed the JSON
    on may have sorted all keys as text, and so put "10" before "2".
    """
    are_keys_sorted = labels == sorted(labels) and names == sorted(names)
    if not (labels and are_keys_sorted and _are_numbers(labels)):
        return labels
    by_number = sorted(labels, key=int)
    has_no_gaps = int(by_number[-1]) - int(by_number[0]) == len(labels) - 1
    if by_number == labels or (has_no_gaps and len(labels) > _MOST_ROWS_SORTED_BY_CHANCE):
        return by_number
    raise RefusalError(
        f"The rows' labels, {listed(labels)}, are in order as texts and not as numbers, so either may be the order"
        f" of the rows. {_SEND_SPLIT}"
    )


def _are_numbers(texts: list[str]) -> bool:
    return all(map(_WHOLE_NUMBER.fullmatch, texts))

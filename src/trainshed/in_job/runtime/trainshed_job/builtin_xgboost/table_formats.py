"""Reads training data in CSV and Parquet. The label is the first column."""

from __future__ import annotations

import importlib
from typing import Any, BinaryIO

import numpy
import pandas

from trainshed_job.builtin_xgboost.content_types import BOOLEANS, delimiter_of
from trainshed_job.builtin_xgboost.errors import UserError, warn
from trainshed_job.builtin_xgboost.rows import Rows

_MOST_SHOWN = 40  # characters of a bad field


def read_csv(file: BinaryIO, name: str, *, has_weights: bool) -> Rows:
    """The rows of a CSV file with no header. With `has_weights`, the second column holds the rows' weights."""
    first_line = next((line for line in file if line.strip()), b"").decode("utf-8-sig", errors="replace")
    if not first_line.strip():
        return Rows(numpy.empty((0, 0)))
    delimiter = delimiter_of(first_line)
    has_header = not any(map(_is_value, first_line.split(delimiter)))
    if has_header:
        warn(f"{name} starts with a header, which is left out. SageMaker would take it for a row, or refuse it.")
    file.seek(0)
    try:
        frame = pandas.read_csv(file, sep=delimiter, header=0 if has_header else None, skipinitialspace=True)
    except ValueError as error:
        raise UserError(f"The data is not CSV: {str(error).strip()}") from None
    return _labelled(frame, has_weights)


def read_parquet(file: BinaryIO) -> Rows:
    """The rows of a Parquet file, without the index that pandas may have stored in it."""
    # Only jobs with Parquet install pyarrow. It is not used through pandas, which may be too old for it.
    parquet = importlib.import_module("pyarrow.parquet")
    try:
        table = parquet.read_table(file)
    except (ValueError, OSError) as error:
        raise UserError(f"The data is not Parquet: {error}") from None
    index_names = (table.schema.pandas_metadata or {}).get("index_columns", [])
    columns = [column for name, column in zip(table.schema.names, table.columns) if name not in index_names]
    frame = pandas.DataFrame({number: numpy.asarray(column) for number, column in enumerate(columns)})
    return _labelled(frame, has_weights=False)


def _is_value(field: str) -> bool:
    """Whether a field holds a value, rather than a column's name or nothing."""
    bare = field.strip().strip('"')
    try:
        float(bare)
    except ValueError:
        return bare in BOOLEANS
    return True


def _labelled(frame: pandas.DataFrame, has_weights: bool) -> Rows:
    """A table whose first columns are the label and perhaps the weight, as rows."""
    first_feature = 2 if has_weights else 1
    if frame.shape[1] <= first_feature:
        before = "the label and the weight" if has_weights else "the label"
        raise UserError(f"The rows have no features after {before}.")
    table = numpy.empty(frame.shape, numpy.float32)
    for index in range(frame.shape[1]):
        table[:, index] = _numbers(frame.iloc[:, index], index + 1)
    for index, what in enumerate(["label", "weight"][:first_feature]):
        lacking = numpy.flatnonzero(~numpy.isfinite(table[:, index]))
        if lacking.size:
            raise UserError(f"Row {lacking[0] + 1} has no {what}.")
    weights = table[:, 1].copy() if has_weights else None
    return Rows(numpy.ascontiguousarray(table[:, first_feature:]), table[:, 0].copy(), weights)


def _numbers(column: pandas.Series, number: int) -> Any:
    """The column with this number, as floats."""
    if column.dtype.kind in "biuf":
        return column.astype(float).values
    cells = column.astype(object).map(lambda cell: BOOLEANS.get(str(cell), cell))
    numbers = pandas.to_numeric(cells.astype(str), errors="coerce")
    texts = numpy.flatnonzero((numbers.isna() & cells.notna()).values)
    if texts.size:
        shown = str(cells.iloc[texts[0]])[:_MOST_SHOWN]
        raise UserError(f"Row {texts[0] + 1}, column {number}, holds {shown!r}, which is no number.")
    return numbers.astype(float).values

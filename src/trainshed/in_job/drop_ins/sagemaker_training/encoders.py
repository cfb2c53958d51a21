"""Arrays to and from JSON, CSV and NPY. NumPy is imported only when one is called."""

from __future__ import annotations

import csv
import io
import json
from typing import Any, Callable, Mapping

from sagemaker_training import content_types


def array_to_json(array: Any) -> str:
    return json.dumps(array, default=lambda value: value.tolist())


def array_to_csv(array: Any) -> str:
    """The array as lines of CSV. A vector gives one value on each line."""
    import numpy

    table = numpy.asarray(array)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(table.reshape(-1, 1) if table.ndim < 2 else table)
    return text.getvalue()


def array_to_npy(array: Any) -> bytes:
    import numpy

    data = io.BytesIO()
    numpy.save(data, array)
    return data.getvalue()


def json_to_numpy(text: str | bytes, dtype: Any = None) -> Any:
    import numpy

    return numpy.array(json.loads(text), dtype=dtype)


def csv_to_numpy(text: str | bytes, dtype: Any = None) -> Any:
    """CSV as an array.

    Floats where every field is one, and otherwise text. A single row or column gives a vector.
    """
    import numpy

    text = text.decode("utf-8") if isinstance(text, bytes) else text
    lines = io.StringIO(text.lstrip("\ufeff"), newline="")
    table = numpy.array([row for row in csv.reader(lines) if row]).squeeze()
    try:
        return table.astype(dtype or float)
    except ValueError:
        if dtype is not None:
            raise
        return table


def npy_to_numpy(data: bytes) -> Any:
    """NPY as an array. Unlike the toolkit's function, this refuses pickled objects."""
    import numpy

    return numpy.load(io.BytesIO(data), allow_pickle=False)


def encode(array: Any, content_type: str) -> Any:
    """The array as a body of this content type."""
    table = {content_types.JSON: array_to_json, content_types.CSV: array_to_csv, content_types.NPY: array_to_npy}
    return _converter(table, content_type)(array)


def decode(data: Any, content_type: str) -> Any:
    """A body of this content type as an array."""
    table: dict[str, Callable[..., Any]]
    table = {content_types.JSON: json_to_numpy, content_types.CSV: csv_to_numpy, content_types.NPY: npy_to_numpy}
    return _converter(table, content_type)(data)


def _converter(table: Mapping[str, Callable[..., Any]], content_type: str) -> Callable[..., Any]:
    """The table's function for the content type. Raises if it has none."""
    if content_type not in table:
        raise ValueError(f"The content type {content_type} is not one of {', '.join(table)}.")
    return table[content_type]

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
    """Floats where every field is one, and otherwise text. A single row or column gives a vector."""
    import numpy

    text = text.decode("utf-8") if isinstance(text, bytes) else text
    table = numpy.array([row for row in csv.reader(io.StringIO(text.lstrip("\ufeff"), newline="")) if row]).squeeze()
    try:
        return table.astype(dtype or float)
    except ValueError:
        if dtype is not None:
            raise
        return table


def npy_to_numpy(data: bytes) -> Any:
    import numpy

    return numpy.load(io.BytesIO(data), allow_pickle=False)


def encode(array: Any, content_type: str) -> Any:
    table = {content_types.JSON: array_to_json, content_types.CSV: array_to_csv, content_types.NPY: array_to_npy}
    return _chosen(table, content_type)(array)


def decode(data: Any, content_type: str) -> Any:
    table: dict[str, Callable[..., Any]]
    table = {content_types.JSON: json_to_numpy, content_types.CSV: csv_to_numpy, content_types.NPY: npy_to_numpy}
    return _chosen(table, content_type)(data)


def _chosen(table: Mapping[str, Callable[..., Any]], content_type: str) -> Callable[..., Any]:
    if content_type not in table:
        raise ValueError(f"The content type {content_type} is not one of {', '.join(table)}.")
    return table[content_type]

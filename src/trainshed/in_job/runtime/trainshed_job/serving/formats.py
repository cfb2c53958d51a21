"""Bodies to rows and back: JSON, JSON Lines, CSV and NPY. Nothing is ever unpickled."""

from __future__ import annotations

import codecs
import csv
import io
import json
import math
import re
from typing import Any

from trainshed_job.serving import texts
from trainshed_job.serving.messages import JSON, Answer, RefusalError

CSV, JSON_LINES, NPY = "text/csv", "application/jsonlines", "application/x-npy"
TYPES = (JSON, JSON_LINES, CSV, NPY)

_SYNONYMS = dict.fromkeys(("application/jsons", "application/jsonl", "application/x-ndjson"), JSON_LINES)

_NUMBERS_APART = re.compile(r"[-+0-9.,eE \"]*(?<!,)([;\t])(?!\n|$)[-+0-9.,eE \";\t]*(?:\n|$)")

csv.field_size_limit(1 << 30)  # the body has a limit of its own


def media_type(header: str) -> str:
    plain = header.partition(";")[0].strip().lower()
    return _SYNONYMS.get(plain, plain)


def text_of(body: bytes) -> str:
    is_wide = body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return body.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise RefusalError(f"The body is not UTF-8: byte {error.start} is {body[error.start]:#x}.") from None


def clean_csv(text: str) -> str:
    """With plain line ends and no blank line, for handlers that split it themselves. Quoted text stays as it is."""
    if "\r" not in text and "\n\n" not in text and " \n" not in text and not text.startswith("\n"):
        return text
    lines, is_quoted = [], False
    for line in io.StringIO(text, newline=""):
        if is_quoted or line.strip():
            is_quoted ^= line.count('"') % 2 == 1
            bare = line.rstrip("\r\n")
            lines.append(line if is_quoted or bare == line else f"{bare}\n")
    return "".join(lines)


def parse_json(text: str, place: str = "The body", **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except (ValueError, RecursionError) as error:
        raise RefusalError(f"{place} is not JSON: {error}.") from None


def json_lines(text: str, **options: Any) -> list[Any]:
    lines = enumerate(text.split("\n"), 1)
    return [parse_json(line, f"Line {number}", **options) for number, line in lines if line.strip()]


def csv_rows(text: str) -> list[list[str]]:
    """Semicolons or tabs separate the fields where the first row is nothing but numbers between them."""
    other = _NUMBERS_APART.match(text := clean_csv(text))
    try:
        lines = io.StringIO(text, newline="")
        rows = [row for row in csv.reader(lines, delimiter=other[1] if other else ",", strict=True) if row]
    except csv.Error as error:
        raise RefusalError(f"The body is not CSV: {error}.") from None
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise RefusalError(f"Row {number} has {len(row)} fields, and row 1 has {len(rows[0])}.")
    return rows


def numbers(rows: list[list[str]]) -> list[list[float]]:
    """An empty field is a missing value."""
    converted = []
    for number, row in enumerate(rows, 1):
        try:
            converted.append([float(field) if field.strip() else math.nan for field in row])
        except ValueError as error:
            raise RefusalError(f"Row {number} must hold only numbers: {error}.") from None
    return converted


def npy(body: bytes) -> Any:
    """Its header's word is not taken for how much memory to set aside."""
    import numpy

    stream, form = io.BytesIO(body), numpy.lib.format
    try:
        read_header = form.read_array_header_1_0 if form.read_magic(stream) == (1, 0) else form.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
        if dtype.hasobject:
            raise ValueError("it holds pickled objects")
        array = numpy.frombuffer(body, dtype, offset=stream.tell()).reshape(shape, order="F" if is_fortran else "C")
    except Exception as error:
        raise RefusalError(f"The body is not an NPY array of numbers or text: {error}.") from None
    if any(shape[:1]) and not array.size:  # a few bytes could claim any number of them
        raise RefusalError(f"The body's rows are empty: it has the shape {list(shape)}.")
    return array.astype(dtype.newbyteorder("="))


def decode(body: bytes, content_type: str) -> Any:
    """An array for NPY, rows of text for CSV, and otherwise what the JSON holds."""
    kind = media_type(content_type)
    if kind not in TYPES:
        raise RefusalError(f'The content type "{content_type}" is not one of {", ".join(TYPES)}.', 415)
    if kind == NPY:
        return npy(body)
    value = {JSON: parse_json, JSON_LINES: json_lines, CSV: csv_rows}[kind](text_of(body))
    if value in ([], {}):
        raise RefusalError("The body holds no rows.")
    return value


def as_array(value: Any, dtype: Any = None) -> Any:
    import numpy

    try:
        if texts.are_uneven(value):
            array = texts.as_objects(value)
        else:
            array = numpy.asarray(value)
            if array.dtype.kind == "O":  # a null, or in an older NumPy rows of several lengths
                array = array.astype(float)
        return array if dtype is None else array.astype(dtype, copy=False)
    except (ValueError, TypeError, OverflowError) as error:
        raise RefusalError(f"The body is not an array of numbers with rows of one length: {error}") from None


def chosen(accept: str) -> str:
    """The first entry that can be given."""
    for kind in map(media_type, accept.split(",")):
        if kind in (*TYPES, "*/*", "application/*", "text/*", ""):
            return kind if kind in TYPES else CSV if kind == "text/*" else JSON
    raise RefusalError(f'None of the accepted types, "{accept}", is one of {", ".join(TYPES)}.', 406)


def plain(value: Any) -> Any:
    """For `json.dumps`: any framework's tensor, as lists."""
    if hasattr(value, "asnumpy"):
        return value.asnumpy().tolist()
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "to_numpy") or hasattr(value, "numpy"):
        return (getattr(value, "to_numpy", None) or value.numpy)().tolist()
    raise TypeError(f"A {type(value).__name__} cannot be sent as JSON. Give the handlers an output_fn.")


def encode(value: Any, kind: str) -> Answer:
    if kind == JSON:
        return Answer(json.dumps(value, default=plain).encode())
    if kind == NPY:
        return Answer(_to_npy(value), NPY)
    rows = json.loads(json.dumps(value, default=plain))
    rows = rows if isinstance(rows, list) else [rows]
    if kind == JSON_LINES:
        return Answer("".join(f"{json.dumps(row)}\n" for row in rows).encode(), JSON_LINES)
    return Answer("".join(map(_csv_line, rows)).encode(), f"{CSV}; charset=utf-8")


def _csv_line(row: Any) -> str:
    if isinstance(row, (int, float)):
        return f"{row}\n"
    text = io.StringIO()
    csv.writer(text).writerow(_flat(row))  # only with its default line end does it quote a carriage return
    return text.getvalue()[:-2] + "\n"


def _to_npy(value: Any) -> bytes:
    import numpy

    if hasattr(value, "cpu"):
        value = value.detach().cpu()
    if hasattr(value, "asnumpy"):
        value = value.asnumpy()
    if not isinstance(value, (list, tuple)):
        value = numpy.asarray(value)
        value = value.tolist() if value.dtype.hasobject else value
    if texts.are_uneven(value):
        raise RefusalError("NPY would pad each of these texts to the length of the longest. Accept JSON or CSV.", 406)
    array, data = numpy.asarray(value), io.BytesIO()
    if array.dtype.hasobject:
        array = numpy.asarray(array.tolist())
    if array.dtype.hasobject:
        raise RefusalError("This prediction is no array, so it cannot be sent as NPY.", 406)
    numpy.save(data, array, allow_pickle=False)
    return data.getvalue()


def _flat(value: Any) -> list[Any]:
    if not isinstance(value, (list, dict)):
        return [value]
    return [leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in _flat(part)]

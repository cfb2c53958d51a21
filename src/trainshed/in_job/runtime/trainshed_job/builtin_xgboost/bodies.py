"""Reads the bodies of requests, whose rows have no label."""

from __future__ import annotations

import io

import numpy

from trainshed_job.builtin_xgboost import content_types, libsvm_format, protobuf_format
from trainshed_job.builtin_xgboost.errors import UserError
from trainshed_job.builtin_xgboost.rows import Rows
from trainshed_job.serving import formats
from trainshed_job.serving.messages import RefusalError


def read(body: bytes, content_type: str) -> Rows:
    """The rows of a body in CSV, libsvm or recordio-protobuf. Raises `UserError`."""
    data_format = content_types.format_of(content_type)
    if data_format == content_types.PARQUET:
        raise UserError("Parquet is for training. Send CSV, libsvm or recordio-protobuf.")
    if data_format == content_types.RECORDIO_PROTOBUF:
        found = protobuf_format.read(io.BytesIO(body), has_labels=False)
    else:
        found = _read_text(body, content_type, data_format)
    if not found.length:
        raise UserError("The body holds no rows.")
    return found


def _read_text(body: bytes, content_type: str, data_format: str) -> Rows:
    try:
        text = formats.text_of(body, content_type)
        if data_format == content_types.LIBSVM:
            return libsvm_format.read(text.encode().split(b"\n"), has_labels=False)
        delimiter = content_types.delimiter_of(text.strip().partition("\n")[0])
        if delimiter != ",":
            text = "\n".join(line.strip(" \r").replace(delimiter, ",") for line in text.split("\n"))
        fields = [[content_types.BOOLEANS.get(field, field) for field in row] for row in formats.csv_rows(text)]
        return Rows(numpy.array(formats.numbers(fields), numpy.float32))
    except RefusalError as error:
        raise UserError(str(error)) from None


def counted_from_zero(rows: Rows) -> Rows:
    """Sparse rows with each index one lower, unless one of them is 0."""
    if 0 in rows.features.indices or rows.width == 1:
        return rows
    return rows._replace(features=rows.features[:, 1:])

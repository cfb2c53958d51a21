"""The algorithm's four formats of data, and the content types that name them."""

from __future__ import annotations

import re

from trainshed_job.builtin_xgboost.errors import UserError

CSV = "csv"
LIBSVM = "libsvm"
PARQUET = "parquet"
RECORDIO_PROTOBUF = "recordio-protobuf"

# In CSV these stand for numbers, since pandas writes indicator columns so.
BOOLEANS = {"True": "1", "False": "0", "true": "1", "false": "0", "TRUE": "1", "FALSE": "0"}

_FORMATS = {  # by content type
    **{name: name for name in (CSV, LIBSVM, PARQUET, RECORDIO_PROTOBUF)},
    "text/csv": CSV,
    "text/libsvm": LIBSVM,
    "text/x-libsvm": LIBSVM,
    "application/x-parquet": PARQUET,
    "application/x-recordio-protobuf": RECORDIO_PROTOBUF,
}
_DELIMITERS = ",;\t| "


def format_of(content_type: str | None) -> str:
    """The format that a content type names. With none it is libsvm."""
    kind, _, parameters = (content_type or LIBSVM).lower().partition(";")
    if kind.strip() not in _FORMATS:
        raise UserError(f'The content type "{content_type}" is not one of {", ".join(_FORMATS)}.')
    label_size = re.search(r"label_size=([^;\s]*)", parameters)
    if label_size and label_size[1] != "1":
        raise UserError(f'The content type "{content_type}" has a label_size other than 1.')
    return _FORMATS[kind.strip()]


def delimiter_of(first_line: str) -> str:
    """The character between the fields of CSV."""
    return next((delimiter for delimiter in _DELIMITERS if delimiter in first_line.strip()), ",")

"""The bodies of requests as XGBoost's DMatrix, for an `input_fn`."""

from __future__ import annotations

from typing import Any

import xgboost

from trainshed_job.builtin_xgboost import bodies, content_types


def csv_to_dmatrix(input: str | bytes, dtype: Any = None) -> xgboost.DMatrix:
    """CSV with no label, in which an empty field is a missing value. XGBoost keeps float32, whatever `dtype` is."""
    return decode(input, content_types.CSV)


def libsvm_to_dmatrix(string_like: str | bytes) -> xgboost.DMatrix:
    """libsvm's text, with or without labels."""
    return decode(string_like, content_types.LIBSVM)


def recordio_protobuf_to_dmatrix(string_like: bytes) -> xgboost.DMatrix:
    """The features in recordio-protobuf."""
    return decode(string_like, content_types.RECORDIO_PROTOBUF)


def decode(obj: str | bytes, content_type: str) -> xgboost.DMatrix:
    """A body in any of those three formats. Raises ValueError."""
    body = obj.encode() if isinstance(obj, str) else bytes(obj)
    return bodies.read(body, content_type).dmatrix()

"""Reading a channel as the XGBoost algorithm does."""

from __future__ import annotations

import os
from typing import Any, Sequence

import xgboost

from trainshed_job.builtin_xgboost import channels, content_types, rows
from trainshed_job.builtin_xgboost.content_types import CSV, LIBSVM, PARQUET, RECORDIO_PROTOBUF

__all__ = ["CSV", "LIBSVM", "PARQUET", "RECORDIO_PROTOBUF", "get_content_type", "get_dmatrix"]


def get_content_type(content_type_cfg_val: str | None) -> str:
    """The format that a channel's content type names: "csv", "libsvm", "parquet" or "recordio-protobuf"."""
    return content_types.format_of(content_type_cfg_val)


def get_dmatrix(
    data_path: str | Sequence[str] | None, content_type: str, csv_weights: int = 0, is_pipe: bool = False
) -> xgboost.DMatrix | None:
    """The labelled rows in a file, a folder or a list of them. None if there are none, as on a host with no shard."""
    data_format = content_types.format_of(content_type)
    given: Any = data_path if isinstance(data_path, (list, tuple)) else [data_path]
    parts = []
    for path in [os.fspath(each) for each in given if each]:
        if not is_pipe:
            found = channels.read_files(channels.files_in(path), data_format, csv_weights=csv_weights == 1)
        elif os.path.exists(f"{path}_0"):
            found = channels.read_pipe(path, data_format, csv_weights=csv_weights == 1)
        else:
            found = None
        if found:
            parts.append((path, found))
    return rows.joined(parts).dmatrix() if parts else None

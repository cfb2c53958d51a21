"""Reads a channel's files, in any of the algorithm's four formats."""

from __future__ import annotations

import io
import os
from typing import BinaryIO, Iterator, Sequence

from trainshed_job.builtin_xgboost import libsvm_format, protobuf_format, rows, table_formats
from trainshed_job.builtin_xgboost.content_types import CSV, LIBSVM, PARQUET, RECORDIO_PROTOBUF
from trainshed_job.builtin_xgboost.errors import UserError, warn
from trainshed_job.builtin_xgboost.rows import Rows

_DEEPEST = 3  # levels of folders that are read, the channel's own among them


def files_in(path: str) -> list[str]:
    """The files of a channel that are not empty, in the order of their names. `path` may also be one file."""
    return [file for file in _files_below(path, 1) if os.path.getsize(file)]


def _files_below(path: str, depth: int) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path) and depth > _DEEPEST:
        warn(f"{path} is not read, since it lies more than {_DEEPEST} folders deep.")
    elif os.path.isdir(path):
        for name in sorted(os.listdir(path)):
            below = os.path.join(path, name)
            if name.startswith(".") and any(_files_below(below, depth + 1)):
                raise UserError(f"{below} is hidden. The algorithm reads every file of a channel, so remove it.")
            yield from _files_below(below, depth + 1)


def read_files(files: Sequence[str], data_format: str, *, csv_weights: bool = False) -> Rows | None:
    """The labelled rows of these files. None if they hold none."""
    parts = []
    for path in files:
        with open(path, "rb") as file:
            parts.append((path, _read(file, path, data_format, csv_weights)))
    parts = [(path, part) for path, part in parts if part.length]
    return rows.joined(parts) if parts else None


def read_pipe(channel_path: str, data_format: str, *, csv_weights: bool = False) -> Rows | None:
    """The labelled rows in the first epoch of a channel in Pipe mode. None if it holds none."""
    if data_format not in (CSV, RECORDIO_PROTOBUF):
        raise UserError(f"Pipe mode is for CSV and recordio-protobuf, and not for {data_format}. Use File mode.")
    path = f"{channel_path}_0"
    with open(path, "rb") as pipe:
        found = _read(io.BytesIO(pipe.read()), path, data_format, csv_weights)
    return found if found.length else None


def _read(file: BinaryIO, path: str, data_format: str, csv_weights: bool) -> Rows:
    try:
        if data_format == CSV:
            return table_formats.read_csv(file, path, has_weights=csv_weights)
        if data_format == PARQUET:
            return table_formats.read_parquet(file)
        if data_format == LIBSVM:
            return libsvm_format.read(file, has_labels=True)
        return protobuf_format.read(file, has_labels=True)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None

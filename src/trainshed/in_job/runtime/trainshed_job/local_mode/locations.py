"""The places that local mode's requests name, made absolute."""

from __future__ import annotations

import os
import re

_FILE_SCHEME = r"file:(//)?"


def is_file_uri(uri: str) -> bool:
    return re.match(_FILE_SCHEME, uri) is not None


def path_or_s3(uri: str) -> str:
    """An `s3://` URI as it is, or the absolute path of a `file://` one, which may be relative to the working folder."""
    if is_file_uri(uri):
        return os.path.abspath(re.sub(_FILE_SCHEME, "", uri, count=1))
    if not uri.startswith("s3://"):
        raise ValueError(f"In local mode a location must start with file:// or s3://, and {uri!r} does not.")
    return uri


def existing(path: str) -> str:
    if not os.path.exists(path):
        raise RuntimeError(f"Invalid data source: {path} does not exist.")
    return path


def mounted_folder(path: str) -> str:
    """The folder that Docker would get for a path. For a file, that is the whole folder that holds it."""
    return path if os.path.isdir(existing(path)) else os.path.dirname(path)

"""Reading a few small files of a request's channels, in which the SDKs say what a job needs."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import IO, Any

from trainshed.core.locations import is_s3
from trainshed.core.text import size_text
from trainshed.operations.refusals import Document, invalid
from trainshed.storage.transfers.blobs import Part, StorageError, TooLargeError
from trainshed.storage.transfers.s3 import S3
from trainshed.system.files import MAX_TEXT_BYTES, decode_text, is_within, read_text
from trainshed.system.ranged_file import RangedFile

_READ_AHEAD_BYTES = 64 << 10


def text(s3: S3, job: dict[str, Any], channel: str, name: str | None) -> str:
    """A file of a channel. Empty if it cannot be read, which the job's own script will then report."""
    try:
        folder = job["channels"][channel]["source"].rstrip("/")
        if not name:
            return ""
        if not is_s3(folder):
            return _local_text(folder, name)
        return decode_text(s3.read_all(f"{folder}/{os.path.normpath(name)}", MAX_TEXT_BYTES))
    except TooLargeError as error:
        raise invalid(f"{error}.") from None
    except (KeyError, StorageError):
        return ""


def drivers_settings(s3: S3, job: dict[str, Any], name: str) -> Document:
    """One of the files in which SDK 3 describes the job to its drivers."""
    try:
        return dict(json.loads(text(s3, job, "sm_drivers", name) or "{}"))
    except (ValueError, TypeError):
        raise invalid(f"{name} in the channel sm_drivers is not a JSON object.") from None


def zipped_text(s3: S3, job: dict[str, Any], channel: str, name: str) -> str:
    """A file in the zip archive that is a channel's one object. Empty if it cannot be read, as for `text`."""
    try:
        with _opened(s3, job["channels"][channel]["source"]) as file, zipfile.ZipFile(file) as archive:
            if archive.getinfo(name).file_size > MAX_TEXT_BYTES:
                raise invalid(f"{name} in the channel {channel} is over the limit of {size_text(MAX_TEXT_BYTES)}.")
            return decode_text(archive.read(name))
    except (KeyError, OSError, StorageError, zipfile.BadZipFile):
        return ""


def _local_text(folder: str, name: str) -> str:
    """A file of a local channel. Empty if there is none, or if its name leads out of the channel."""
    path = os.path.realpath(os.path.join(folder, name))
    is_in_channel = is_within(path, os.path.realpath(folder)) and os.path.isfile(path)
    return read_text(Path(path)) if is_in_channel else ""


def _opened(s3: S3, location: str) -> IO[bytes]:
    if not is_s3(location):
        return open(location, "rb")
    blob = s3.find(location)
    if not blob:
        raise FileNotFoundError(location)
    file = RangedFile(blob.size, lambda start, end: s3.read(Part(blob, start, end)))
    return io.BufferedReader(file, _READ_AHEAD_BYTES)

"""Folders that lie in S3 as plain files, one object each."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import count
from pathlib import Path, PurePosixPath

from trainshed.core.errors import InputError
from trainshed.core.reporter import Reporter
from trainshed.storage.transfers.blobs import StorageError
from trainshed.storage.transfers.downloads import fetch_all
from trainshed.storage.transfers.meter import Meter
from trainshed.storage.transfers.parallel import ahead
from trainshed.storage.transfers.s3 import S3
from trainshed.storage.transfers.s3_client import S3Error


def files_below(folder: Path) -> dict[str, Path]:
    """A folder's regular files, by their relative names. S3 has no links, so those that stay inside are followed."""
    root = folder.resolve()

    def walk(here: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
        for entry in here.iterdir():
            real = Path(os.path.realpath(entry))
            if not real.is_relative_to(root) or real in above:
                continue
            if real.is_dir():
                yield from walk(real, f"{prefix}{entry.name}/", (*above, real))
            elif real.is_file():
                yield prefix + entry.name, real

    return dict(walk(root, "", (root,))) if root.is_dir() else {}


def upload_file(s3: S3, path: Path, uri: str, on_progress: Callable[[int], None] = lambda _: None) -> None:
    """Upload one file, and try again after a fault that may pass."""
    try:
        uri.encode()
    except UnicodeEncodeError:
        raise StorageError(f"{uri!a}: a key in S3 must be UTF-8, and this file's name is not") from None
    for failures in count(1):
        try:
            s3.upload(path, uri, on_progress)
            return
        except S3Error as error:
            s3.back_off(error, failures)


def upload_all(s3: S3, files: Mapping[str, Path], folder: str, on_progress: Callable[[int], None]) -> None:
    """Upload files, given by their relative names, into an `s3://` folder, many at once."""
    for _ in ahead(lambda name: upload_file(s3, files[name], f"{folder}/{name}", on_progress), files):
        pass


def fetch_folder(uri: str, target: Path, reporter: Reporter) -> None:
    """Download all that lies in an `s3://` folder. Raises `InputError` if it cannot be read, or is empty."""
    files = {}
    try:
        with closing(S3()) as s3:
            for blob in s3.listing(f"{uri}/"):
                name = PurePosixPath(blob.location.removeprefix(f"{uri}/"))
                if name.is_absolute() or ".." in name.parts:
                    raise StorageError(f"{blob.location} would lie outside the folder")
                if not blob.location.endswith("/"):
                    (target / name).parent.mkdir(parents=True, exist_ok=True)
                    files[str(target / name)] = blob
            if not files:
                raise StorageError("it holds no objects")
            size = sum(blob.size for blob in files.values())
            with Meter(f"Downloading {uri.rpartition('/')[2]}", size, reporter) as meter:
                fetch_all(s3, files, meter.add)
    except StorageError as error:
        raise InputError(f"Cannot read {uri}/: {str(error).rstrip('.')}.") from None

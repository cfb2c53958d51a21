"""Checking, before a job is recorded, that its channels can be read and its output written.

What only some jobs need, S3's client above all, is imported where it is used.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.client.spec_loader import missing
from trainshed.core.errors import InputError, TrainshedError, explain
from trainshed.core.locations import is_s3
from trainshed.core.reporter import Reporter
from trainshed.core.spec import Channel, JobSpec
from trainshed.system.paths import JobPaths, remote_artifacts

if TYPE_CHECKING:
    from trainshed.storage.transfers.s3 import S3

_ARCHIVES = ("model.tar.gz", "output.tar.gz")
_ROOM_FOR_FILE_NAMES = 256
_TAKEN = "{} already exists and would be overwritten. Move it, or choose another --name."


def check_channels(spec: JobSpec, reporter: Reporter) -> None:
    """Refuse a channel that cannot be read, and warn of settings that would have no effect."""
    for name, channel in spec.channels.items():
        if not is_s3(channel.source):
            _check_path(f'The source of channel "{name}"', channel)
        if not channel.is_plain_folder:
            _check_content(name, channel)
        for key in ("compression", "record_wrapper"):
            if channel.mode != "Pipe" and getattr(channel, key) != "None":
                reporter.warn(f"As on SageMaker, channels.{name}.{key} changes the data only in Pipe mode")


def check_not_taken(job: JobPaths, output: str | None) -> None:
    """Refuse a job whose folder or archives exist already."""
    for path in (job.folder, *(job.artifacts(output) / archive for archive in _ARCHIVES)):
        if os.path.exists(path):
            raise InputError(_TAKEN.format(path))


def check_output(output: str, name: str) -> None:
    """Refuse an `output` place that cannot be written now, rather than after hours of training."""
    if is_s3(output):
        _check_remote_output(remote_artifacts(output, name))
    else:
        check_can_be_made("output", Path(output, name, "output"))


def check_can_be_made(key: str, folder: Path) -> None:
    """Refuse a folder that cannot be made or cannot take files, without making it."""
    import tempfile

    refusal = f"{key} cannot be written"
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        if not stat.S_ISDIR(nearest.stat().st_mode):
            raise InputError(f"{refusal}: {nearest} is not a writable folder.")
        tempfile.TemporaryFile(dir=nearest).close()  # permissions do not tell: root has them all, even in /proc
        longest_name = os.pathconf(nearest, "PC_NAME_MAX")
        longest_path = os.pathconf(nearest, "PC_PATH_MAX") - _ROOM_FOR_FILE_NAMES
    except OSError as error:
        is_broken_link = nearest.is_symlink() and not os.path.exists(nearest)
        fault = "is a link that leads to no folder" if is_broken_link else "is not a writable folder"
        raise InputError(f"{refusal}: {nearest} {fault} ({error.strerror}).") from None
    for name in folder.relative_to(nearest).parts:
        if 0 < longest_name < len(os.fsencode(name)):
            raise InputError(f'{refusal}: the name "{name[:40]}..." is longer than {longest_name} bytes.')
    if 0 < longest_path < len(os.fsencode(folder)):
        raise InputError(f"{refusal}: its path is longer than {longest_path:,} bytes.")


def _check_path(what: str, channel: Channel) -> None:
    if not os.path.exists(channel.source):
        raise missing(what, channel.source)
    if not (os.path.isdir(channel.source) or os.path.isfile(channel.source)):
        raise InputError(f"{what} must be a folder or a regular file, and {channel.source} is neither.")
    if not os.access(channel.source, os.R_OK):
        raise InputError(f"{what} cannot be read: permission is denied for {channel.source}.")


def _check_content(name: str, channel: Channel) -> None:
    """Refuse a channel whose listing or manifest cannot be used."""
    from trainshed.channels.catalog import Catalog
    from trainshed.storage.transfers import download_cache

    download_cache.limit_bytes()
    try:
        with closing(Catalog(channel)) as catalog:
            catalog.check()
    except (TrainshedError, OSError) as error:
        raise InputError(f'Channel "{name}" cannot be read: {explain(error).rstrip(".")}.') from None


@contextmanager
def refusing_s3(refusal: str) -> Iterator["S3"]:
    """A client whose errors refuse the job, with these words before them."""
    from trainshed.storage.transfers.blobs import StorageError
    from trainshed.storage.transfers.s3 import S3

    try:
        with closing(S3()) as s3:
            yield s3
    except StorageError as error:
        raise InputError(f"{refusal}: {str(error).rstrip('.')}.") from None


def _check_remote_output(folder: str) -> None:
    from trainshed.storage.transfers.blobs import StorageError

    with refusing_s3("output cannot be written") as s3:
        s3.check_writable(f"{folder}/{_ARCHIVES[0]}")
        for archive in _ARCHIVES:
            with suppress(StorageError):  # writing may be allowed where reading is not
                found = s3.find(f"{folder}/{archive}")
                if found:
                    raise InputError(_TAKEN.format(found.location))

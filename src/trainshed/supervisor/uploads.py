"""Sending a job's archives to S3, as they are or as plain files, and getting them back."""

import tempfile
from contextlib import closing
from pathlib import Path

from trainshed.core.outputs import is_unpacked
from trainshed.core.reporter import Reporter
from trainshed.core.text import counted
from trainshed.storage.archives import write_archive
from trainshed.storage.members import list_folder
from trainshed.storage.transfers.downloads import fetch_one
from trainshed.storage.transfers.folders import fetch_folder, files_below, upload_all, upload_file
from trainshed.storage.transfers.meter import Meter
from trainshed.storage.transfers.s3 import S3
from trainshed.system.tar_filters import tarfile


def upload(archive: Path, folder: str, reporter: Reporter) -> str:
    """Upload an archive into an `s3://` folder, and return its URI once it is whole."""
    uri = f"{folder}/{archive.name}"
    with closing(S3()) as s3, Meter(f"Uploading {archive.name}", archive.stat().st_size, reporter) as meter:
        upload_file(s3, archive, uri, meter.add)
    reporter.say(f"Uploaded {archive.name}: {meter.summary}")
    return uri


def upload_unpacked(archive: Path, folder: str, reporter: Reporter, *, replaces: bool) -> str:
    """Upload the files of NAME.tar.gz into FOLDER/NAME, and return that URI once all are there.

    If they `replace` an earlier attempt's, those of its files that they lack are deleted.
    """
    name = archive.name.removesuffix(".tar.gz")
    uri = f"{folder}/{name}"
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch, closing(S3()) as s3:
        with tarfile.open(archive, "r:gz") as members:
            members.extractall(scratch, filter="tar")
        list_folder(Path(scratch))  # which makes readable whatever the script has locked
        files = files_below(Path(scratch))
        with Meter(f"Uploading {name}", sum(path.stat().st_size for path in files.values()), reporter) as meter:
            upload_all(s3, files, uri, meter.add)
        for blob in s3.listing(f"{uri}/") if replaces else []:
            if blob.location.removeprefix(f"{uri}/") not in files:
                s3.delete(blob.location)
    reporter.say(f"Uploaded {name}, uncompressed: {counted(len(files), 'file')}, {meter.summary}")
    return uri


def fetch_back(uri: str, archive: Path, reporter: Reporter) -> None:
    """Make the archive again from what was uploaded of it. It appears whole or not at all."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        copy = Path(scratch, "copy")
        if is_unpacked(uri):
            fetch_folder(uri, copy, reporter)
            write_archive(list_folder(copy), archive, reporter=reporter)
        else:
            fetch_one(uri, copy, reporter)
            copy.replace(archive)


def delete(uri: str) -> None:
    """Delete what was uploaded of an archive."""
    with closing(S3()) as s3:
        uris = [blob.location for blob in s3.listing(f"{uri}/")] if is_unpacked(uri) else [uri]
        for each in uris:
            s3.delete(each)

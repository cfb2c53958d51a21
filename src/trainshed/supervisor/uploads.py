"""Sending a job's archives to S3."""

from contextlib import closing
from itertools import count
from pathlib import Path

from trainshed.core.reporter import Reporter
from trainshed.storage.transfers.meter import Meter
from trainshed.storage.transfers.s3 import S3
from trainshed.storage.transfers.s3_client import S3Error


def upload(archive: Path, folder: str, reporter: Reporter) -> str:
    """Upload an archive into an `s3://` folder, and return its URI once it is whole."""
    uri = f"{folder}/{archive.name}"
    with closing(S3()) as s3:
        for failures in count(1):
            try:
                with Meter(f"Uploading {archive.name}", archive.stat().st_size, reporter) as meter:
                    s3.upload(archive, uri, meter.add)
                break
            except S3Error as error:
                s3.back_off(error, failures)
    reporter.say(f"Uploaded {archive.name}: {meter.summary}")
    return uri


def delete(uri: str) -> None:
    with closing(S3()) as s3:
        s3.delete(uri)

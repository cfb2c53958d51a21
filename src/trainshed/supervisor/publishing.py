"""Sending a job's archives to S3."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import count
from pathlib import Path

from trainshed.parts.storage.meter import Meter
from trainshed.parts.storage.s3 import S3
from trainshed.parts.storage.s3_client import S3Error
from trainshed.vocabulary.events import Notice


def publish(archives: Mapping[str, Path], folder: str, report: Callable[[Notice], None]) -> Iterator[tuple[str, str]]:
    """Upload each archive into an `s3://` folder, and yield its kind and URI once it is whole."""
    with closing(S3()) as s3:
        for kind, path in archives.items():
            uri = f"{folder}/{path.name}"
            for failures in count(1):
                meter = Meter(f"Uploading {path.name}", path.stat().st_size, report)
                try:
                    s3.upload(path, uri, meter.add)
                    break
                except S3Error as error:
                    s3.back_off(error, failures)
            report(Notice(time.time(), f"Uploaded {path.name}: {meter.summary}"))
            yield kind, uri

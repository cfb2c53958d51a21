"""Sending a job's archives to S3."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path

from trainshed.parts.storage.meter import Meter
from trainshed.parts.storage.s3 import S3
from trainshed.vocabulary.events import Notice


def publish(archives: Mapping[str, Path], folder: str, report: Callable[[Notice], None]) -> Iterator[tuple[str, str]]:
    """Upload each archive into an `s3://` folder, and yield its kind and URI once it is whole."""
    with closing(S3()) as s3:
        for kind, path in archives.items():
            meter = Meter(f"Uploading {path.name}", path.stat().st_size, report)
            s3.upload(path, uri := f"{folder}/{path.name}", meter.add)
            report(Notice(time.time(), f"Uploaded {path.name}: {meter.summary}"))
            yield kind, uri

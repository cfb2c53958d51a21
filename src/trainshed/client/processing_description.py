"""A job in the shape of SageMaker's DescribeProcessingJob, with our own fields under `Trainshed`."""

from typing import Any

from trainshed.client import description
from trainshed.client.description import time_text
from trainshed.store.database import Store
from trainshed.store.records import JobRecord
from trainshed.system.paths import JobPaths


def summarise(record: JobRecord) -> dict[str, Any]:
    """The job's entry in ListProcessingJobs."""
    message = record.facts.exit_message
    return description.summarise_as("Processing", record) | ({"ExitMessage": message} if message else {})


def describe(record: JobRecord, store: Store, paths: JobPaths) -> dict[str, Any]:
    """The job's request, and what has become of it, as plain JSON values."""
    started = record.facts.started_at
    request = store.runs.request(record.id) or {}
    own = {"ProcessingStartTime": started and time_text(started), **description.common_fields(record, store, paths)}
    return description.plain(request | summarise(record) | own)

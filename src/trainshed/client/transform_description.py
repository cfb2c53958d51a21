"""A job in the shape of SageMaker's DescribeTransformJob, with our own fields under `Trainshed`."""

from collections.abc import Mapping
from typing import Any

from trainshed.client import description
from trainshed.client.description import time_text
from trainshed.store.database import Store
from trainshed.store.records import JobRecord
from trainshed.system.paths import JobPaths

# The stored request also holds the model as it was then, since that may be deleted while the job waits.
MODEL_FIELD = "Model"

_DEFAULTS = {  # that SageMaker fills in
    "TransformInput": {"CompressionType": "None", "SplitType": "None"},
    "TransformOutput": {"AssembleWith": "None"},
    "DataProcessing": {"InputFilter": "$", "JoinSource": "None", "OutputFilter": "$"},
}
_SHOWN = """
    ModelName ContentType CompressionType SplitType BatchStrategy MaxPayloadInMB MaxConcurrentTransforms
    InputFilter JoinSource OutputFilter Accept AssembleWith S3OutputPath
"""


def summarise(record: JobRecord) -> dict[str, Any]:
    """The job's entry in ListTransformJobs."""
    return description.summarise_as("Transform", record)


def describe(record: JobRecord, store: Store, paths: JobPaths) -> dict[str, Any]:
    """The job's request, and what has become of it, as plain JSON values."""
    started = record.facts.started_at
    request = store.runs.request(record.id) or {}
    if request:
        request |= {field: defaults | request.get(field, {}) for field, defaults in _DEFAULTS.items()}
        request.pop(MODEL_FIELD, None)
    own = {"TransformStartTime": started and time_text(started), **description.common_fields(record, store, paths)}
    return description.plain(request | summarise(record) | own)


def main_settings(request: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a request or a description that people are shown: those that do not have their default."""
    given = dict(request)
    for field, defaults in _DEFAULTS.items():
        given |= {name: value for name, value in request.get(field, {}).items() if value != defaults.get(name)}
    return {name: given[name] for name in _SHOWN.split() if name in given}

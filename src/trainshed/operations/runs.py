"""What the operations on all kinds of run have in common."""

import sys

from trainshed.core.errors import JobNotFoundError
from trainshed.core.sagemaker import Kind
from trainshed.operations.context import Context
from trainshed.operations.refusals import ApiError, Document, invalid
from trainshed.store.records import JobRecord
from trainshed.supervisor.runs.liveness import settled


def job_named(context: Context, kind: Kind, name: str) -> JobRecord:
    """The job as it is now. Raises SageMaker's error if there is none."""
    try:
        return settled(context.store.jobs_of(kind).get(name), context.store, context.home)
    except JobNotFoundError as error:
        raise invalid(f"Requested resource not found. {error}") from None


def request_of(context: Context, run: int, name: str) -> Document:
    """The request that made a job or a tuning. Both can be described without it, so damage is only logged."""
    request = context.store.runs.request(run)
    if request == {}:
        print(f"The stored request of {name} is damaged.", file=sys.stderr, flush=True)
    return request or {}


def check_is_new(context: Context, kind: Kind, name: str, title: str) -> None:
    """Refuse a name that a run of this kind has. `title` starts the sentence, as "Training job" does."""
    taken = context.store.runs.find(kind, name)
    if taken:
        raise ApiError("ResourceInUse", f"{title} names must be unique, and {taken.name} already exists.")

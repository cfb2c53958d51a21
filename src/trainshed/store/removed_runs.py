"""What is remembered of removed jobs and tunings, so that `gc` can tell which objects in S3 they left."""

import time
from contextlib import suppress

from msgspec import Struct

from trainshed.core.sdk_places import Place, default_places
from trainshed.store.database import Store
from trainshed.store.records import RunRecord


class RemovedRun(Struct, frozen=True):
    """When a run lived, and which of the SDK's default places it used. None of its settings are kept."""

    name: str
    created_at: float
    ended_at: float
    removed_at: float
    places: list[Place]


def trace_of(run: RunRecord, store: Store) -> RemovedRun | None:
    """What would be remembered of a run that was removed now. None if it used no default place, or is damaged."""
    request = store.runs.request(run.id)
    if not request or run.damaged:
        return None
    places = []
    with suppress(LookupError, TypeError, AttributeError):  # a damaged request is evidence of nothing
        places = default_places(run.name, request)
    now = time.time()
    return RemovedRun(run.name, run.created_at, run.ended_at or now, now, places) if places else None


def remember(run: RunRecord, store: Store) -> None:
    """Keep the trace of a run. Call it in the transaction that removes the run, while its row is still there."""
    trace = trace_of(run, store)
    if trace:
        store.runs.set_trace(run.id, trace)

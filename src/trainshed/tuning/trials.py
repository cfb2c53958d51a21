"""A trial is a job, and a tuning's record of it follows from that job."""

import math
import time
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from trainshed.client import api
from trainshed.core.errors import JobNotFoundError
from trainshed.core.status import Status


class Trial(Struct, frozen=True):
    name: str  # its job's
    values: dict[str, Any]
    created_at: float
    status: Status = Status.IN_PROGRESS
    objective: float | None = None
    failure: str | None = None
    started_at: float | None = None
    ended_at: float | None = None


def trial_name(tuning: str, number: int) -> str:
    return f"{tuning}-{number:03}"


def refreshed(trial: Trial, objective: str) -> Trial:
    """The trial as its job is now. `objective` is the name of the metric."""
    try:
        job = api.get_job(trial.name)
        record = job.record
        trial = replace(trial, status=record.phase.status, started_at=record.facts.started_at)
        if not trial.status.ended:
            return trial
        failure = record.facts.failures[0].reason if record.facts.failures else record.damage
        if failure:
            return replace(trial, failure=failure, ended_at=record.ended_at)
        value = job.final_metrics.get(objective, math.nan)
        return replace(trial, objective=value if math.isfinite(value) else None, ended_at=record.ended_at)
    except JobNotFoundError:
        return replace(trial, status=Status.STOPPED, failure="The job was removed", ended_at=time.time())

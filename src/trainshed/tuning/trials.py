"""A trial is a job, and a tuning's note of it follows from that job."""

import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from trainshed.core.status import Status
from trainshed.store.database import Store
from trainshed.supervisor.runs.liveness import settled
from trainshed.tuning.search import Search


class Trial(Struct, frozen=True):
    """What a tuning knows of one of its jobs. It outlasts that job."""

    name: str  # its job's
    values: dict[str, Any]  # of the hyperparameters that are searched
    created_at: float
    status: Status = Status.IN_PROGRESS
    objective: float | None = None
    failure: str | None = None
    started_at: float | None = None
    ended_at: float | None = None


def trial_name(tuning: str, number: int) -> str:
    return f"{tuning}-{number:03}"


def best_of(trials: Iterable[Trial], search: Search) -> Trial | None:
    """The first trial with the best objective. None if no trial has one."""
    scored = [trial for trial in trials if trial.objective is not None]
    return min(scored, key=lambda trial: search.loss(trial.objective or 0), default=None)


def refreshed(trial: Trial, objective: str, store: Store, home: Path) -> Trial:
    """The trial as its job is now, unless it has ended already. `objective` is the name of the metric."""
    if trial.status.ended:
        return trial
    found = store.jobs.find(trial.name)
    if found is None:
        return replace(trial, status=Status.STOPPED, failure="The job was removed", ended_at=time.time())
    job = settled(found, store, home)
    trial = replace(trial, status=job.phase.status, started_at=job.facts.started_at)
    if not trial.status.ended:
        return trial
    failure = job.facts.failures[0].reason if job.facts.failures else job.damage
    if failure:
        return replace(trial, failure=failure, ended_at=job.ended_at)
    final_values = {point.name: point.value for point in store.metrics.latest(job)}
    value = final_values.get(objective, math.nan)
    return replace(trial, objective=value if math.isfinite(value) else None, ended_at=job.ended_at)

"""A trial is a job, and a tuning's note of it follows from that job."""

import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from trainshed.core.failure import FailureKind
from trainshed.core.status import Phase, Status
from trainshed.store.database import Store
from trainshed.store.records import JobRecord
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
    stopped_alone: bool = False  # by early stopping or by hand, while the search went on

    def __post_init__(self) -> None:
        if not self.label.isdecimal():
            raise ValueError("A trial's name ends with its number.")  # so the store takes the note for a damaged one

    @property
    def label(self) -> str:
        """The end of its name, such as `004`."""
        return self.name.rpartition("-")[2]

    @property
    def tuning(self) -> str:
        """The name of its tuning."""
        return self.name.rpartition("-")[0]

    @property
    def index(self) -> int:
        """Its place among the tuning's trials, from 0."""
        return int(self.label) - 1


def trial_name(tuning: str, number: int) -> str:
    return f"{tuning}-{number:03}"


def best_of(trials: Iterable[Trial], search: Search) -> Trial | None:
    """The first trial with the best objective. None if no trial has one."""
    scored = [trial for trial in trials if trial.objective is not None]
    return min(scored, key=lambda trial: search.loss(trial.objective or 0), default=None)


def job_of(name: str, tuning: int, store: Store, home: Path) -> JobRecord | None:
    """The job of a tuning's trial as it is now. None if it has been removed, even if another has taken its name."""
    job = store.jobs.find(name)
    if job is None or store.runs.parent_of(job.id) != tuning:
        return None
    return settled(job, store, home)


def refreshed(trial: Trial, job: JobRecord | None, objective: str, store: Store) -> Trial:
    """The trial as its job is now. `objective` is the name of the metric."""
    if job is None:
        removed = replace(trial, status=Status.STOPPED, failure="The job was removed", ended_at=time.time())
        return trial if trial.status.ended else removed
    status = job.phase.status
    trial = replace(trial, status=status, started_at=job.facts.started_at, objective=None, failure=None, ended_at=None)
    if not status.ended:
        return trial
    failure = job.facts.failures[0].reason if job.facts.failures else job.damage
    if failure:
        return replace(trial, failure=failure, ended_at=job.ended_at)
    final_values = {point.name: point.value for point in store.metrics.latest(job)}
    value = final_values.get(objective, math.nan)
    return replace(trial, objective=value if math.isfinite(value) else None, ended_at=job.ended_at)


def unfinished(trials: list[Trial], tuning: int, store: Store, home: Path) -> list[Trial]:
    """The trials that a resumed tuning starts again.

    If no trial has an objective, the cause is likely to be one for all, which the user has mended since. So then even
    those whose script has failed get another attempt.
    """
    retries_scripts = all(trial.objective is None for trial in trials)
    found = []
    for trial in trials:
        job = None if trial.status is Status.COMPLETED else job_of(trial.name, tuning, store, home)
        if job and (was_cut_short(trial, job) or (retries_scripts and job.phase is Phase.FAILED)):
            found.append(trial)
    return found


def was_cut_short(trial: Trial, job: JobRecord) -> bool:
    """Whether a trial ends for a reason that says nothing of its values, such as the tuning's stop or a reboot."""
    if job.phase in (Phase.STOPPING, Phase.STOPPED):
        return not trial.stopped_alone
    if job.phase is not Phase.FAILED or not job.facts.failures:
        return False
    cause = job.facts.failures[0]
    return cause.kind is not FailureKind.SCRIPT or cause.signal == "SIGTERM"  # which a machine sends as it shuts down

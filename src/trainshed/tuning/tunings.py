"""Finding, starting and reading tunings. A tuning is a managed run whose steps are its trials."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from trainshed.client import submission
from trainshed.client.disk_usage import DiskItem, remove_run
from trainshed.client.job import Job
from trainshed.client.names import default_name
from trainshed.core.errors import InputError, TrainshedError
from trainshed.core.reporter import Reporter
from trainshed.core.sagemaker import Kind
from trainshed.core.spec import JobSpec
from trainshed.core.spec_rules import MAX_NAME_LENGTH
from trainshed.core.status import Status, StopRequest
from trainshed.store.database import Store, open_store
from trainshed.store.records import RunRecord
from trainshed.store.runs import NewRun
from trainshed.supervisor.runs import start as runs
from trainshed.supervisor.runs.liveness import settled
from trainshed.system import paths
from trainshed.system.files import size_of
from trainshed.system.paths import RunPaths
from trainshed.tuning.search import MOST_TRIALS, Search
from trainshed.tuning.trials import Trial, best_of, refreshed, trial_name

_LONGEST_NAME = MAX_NAME_LENGTH - len(f"-{MOST_TRIALS}")
_TRIALS_READ_PER_S = 2000


class DamagedTuningError(TrainshedError):
    """The store cannot read a tuning's plan."""


class Plan(Struct, frozen=True):
    """What a tuning was asked to do."""

    spec: JobSpec  # of each trial, before its own hyperparameters
    search: Search
    trial_request: dict[str, Any] | None = None  # if it came through the SageMaker API
    warnings: list[str] = []  # for each trial's log


class State(Struct, frozen=True):
    """How far a tuning has come, as of one moment."""

    status: Status
    trials: list[Trial]
    failure: str | None
    ended_at: float | None

    @property
    def pause_s(self) -> float:
        """How long to wait before reading the state again, which takes all the trials."""
        return len(self.trials) / _TRIALS_READ_PER_S

    def best(self, search: Search) -> Trial | None:
        return best_of(self.trials, search)


class Tuning:
    """The handle on a tuning."""

    def __init__(self, record: RunRecord, home: Path) -> None:
        self.id = record.id
        self.name = record.name
        self.created_at = record.created_at
        self.paths = RunPaths.of(home, record.name, Kind.TUNING)
        self._home = home

    @cached_property
    def plan(self) -> Plan:
        """Raises `DamagedTuningError`."""
        with open_store(self._home) as store:
            plan = store.runs.spec(self.id, Plan)
        if plan is None:
            raise DamagedTuningError(f"Tuning {self.name} is damaged: the job store cannot read its plan.")
        return plan

    @property
    def state(self) -> State:
        """What the tuner has noted. Once it has gone, the trials' jobs speak for those that it left unfinished."""
        with open_store(self._home) as store:
            found = store.runs.with_id(self.id)
            if found is None:
                raise InputError(f"The tuning {self.name} has been removed.")
            record = settled(found, store, self._home)
            trials = store.runs.steps(self.id, Trial)
            if record.phase.status.ended:
                trials = self._completed_from_jobs(trials, store)
        failures = record.facts.failures
        return State(record.phase.status, trials, failures[0].message if failures else None, record.ended_at)

    @property
    def status(self) -> Status:
        return self.state.status

    @property
    def best(self) -> Job | None:
        """The job of the trial with the best objective so far. None if there is none, or it has been removed."""
        trial = self.state.best(self.plan.search)
        return next((job for job in self.jobs() if trial and job.name == trial.name), None)

    def require_best(self) -> Job:
        """As `best`, but raises `InputError` with the reason if there is none."""
        job = self.best
        if job:
            return job
        state = self.state
        trial = state.best(self.plan.search)
        advice = f"`trainshed show {self.name}` lists its trials."
        if trial:
            raise InputError(f"{trial.name}, the best trial of {self.name}, has been removed. {advice}")
        when = "" if state.status.ended else " yet"
        objective = self.plan.search.objective
        raise InputError(
            f'{self.name} has no best trial{when}: none has ended with a number for "{objective}". {advice}'
        )

    def jobs(self) -> list[Job]:
        """The jobs of the trials, in order. Those that have been removed are left out."""
        with open_store(self._home) as store:
            return [Job(name, self._home) for name in store.runs.children(self.id)]

    def stop(self) -> None:
        """Ask the tuner to stop all trials, and return at once."""
        with open_store(self._home) as store:
            store.runs.request_stop(self.id, StopRequest.GRACEFUL)

    def _completed_from_jobs(self, noted: list[Trial], store: Store) -> list[Trial]:
        """The noted trials as they are now, and those that were submitted and never noted."""
        try:
            search = self.plan.search
        except DamagedTuningError:  # which whoever shows the trials will meet too
            return noted
        trials = {trial.name: trial for trial in noted}
        for name in store.runs.children(self.id):
            job = None if name in trials else store.jobs.find(name)
            if job:
                values = {key: job.spec.hyperparameters.get(key) for key in search.ranges}
                trials[job.name] = Trial(job.name, values, job.created_at)
        in_order = sorted(trials.values(), key=lambda trial: (len(trial.name), trial.name))  # -1000 after -999
        return [refreshed(trial, search.objective, store, self._home) for trial in in_order]


def find(name: str, home: Path) -> Tuning | None:
    with open_store(home) as store:
        record = store.runs.find(Kind.TUNING, name)
    return Tuning(record, home) if record else None


def every(home: Path) -> list[Tuning]:
    with open_store(home) as store:
        return [Tuning(record, home) for record in store.runs.of_kind(Kind.TUNING)]


def disk_items() -> Iterator[DiskItem]:
    """The room that tunings take, for `gc`. Their trials are jobs, and stay when a tuning is removed."""
    home = paths.home()
    with open_store(home) as store:
        records = [settled(record, store, home) for record in store.runs.of_kind(Kind.TUNING)]
    for record in records:
        size = size_of(RunPaths.of(home, record.name, record.kind).folder)
        yield DiskItem("Tunings", size, record.ended_at, partial(remove_run, record))


def start(plan: Plan, reporter: Reporter, request: dict[str, Any] | None = None) -> Tuning:
    """Check a tuning, record it and start its tuner. A refusal leaves nothing behind."""
    home = paths.home()
    name = plan.spec.name or default_name(plan.spec, _LONGEST_NAME)
    if len(name) > _LONGEST_NAME:
        raise InputError(f"A tuning's name has up to {_LONGEST_NAME} characters, since its trials add their numbers.")
    with open_store(home) as store:
        _check_name_is_free(name, store, home)
    with runs.staging(home) as staged:
        spec = submission.prepare(replace(plan.spec, name=trial_name(name, 1)), staged.paths.code, reporter)
        with open_store(home) as store, store.transaction():
            _check_name_is_free(name, store, home)
            runs.record(NewRun(Kind.TUNING, name, replace(plan, spec=spec), request=request), staged, store, home)
            record = store.runs.find(Kind.TUNING, name)
        runs.launch(Kind.TUNING, name, staged.lock, home)
    assert record
    return Tuning(record, home)


def _check_name_is_free(name: str, store: Store, home: Path) -> None:
    taken = store.runs.find(Kind.TUNING, name)
    if taken:
        raise InputError(f'A tuning named "{taken.name}" already exists. Choose another --name.')
    folder = RunPaths.of(home, name, Kind.TUNING).folder
    if folder.exists():
        raise InputError(f"{folder} already exists and would be overwritten. Move it, or choose another --name.")

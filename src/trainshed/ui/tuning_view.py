"""A tuning as the page shows it: without secrets, and with its trials in the order that the user has chosen."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from trainshed.core import spellings
from trainshed.core.errors import InputError, JobNotFoundError
from trainshed.core.sagemaker import Kind
from trainshed.core.status import Status
from trainshed.store.database import Store
from trainshed.store.records import MetricPoint, RunRecord
from trainshed.supervisor.runs.liveness import settled
from trainshed.tuning.state import read_state
from trainshed.tuning.summary import Secrets, cause_text, range_text
from trainshed.tuning.trials import Trial, job_of
from trainshed.tuning.tunings import Tuning

VALUE_COLUMN = "hp."  # before the name of a hyperparameter, which may be that of another column


class TrialRow(NamedTuple):
    """One row of the table of trials."""

    trial: Trial  # without secrets
    has_job: bool  # False once its job has been removed
    latest: MetricPoint | None  # of the objective, if the trial has no final value


def find_tuning(name: str, store: Store, home: Path) -> RunRecord:
    """The record of the tuning with this name, as it is now. Raises `JobNotFoundError`."""
    record = store.runs.find(Kind.TUNING, name)
    if record is None:
        raise JobNotFoundError(f'No tuning is named "{name}".')
    return settled(record, store, home)


class TuningView:
    """A tuning as of one moment. Raises `DamagedTuningError`."""

    def __init__(self, record: RunRecord, store: Store, home: Path) -> None:
        self._secrets = Secrets(Tuning(record, home).plan)
        self._plan = self._secrets.plan
        self._home = home
        self.record = record
        self.search = self._plan.search
        self._state = read_state(record, self.search, store, home)
        self.trials = self._state.trials  # these hold secrets: show them through `shown`
        self.best = self._state.best(self.search)

    @property
    def failure(self) -> str | None:
        """Why the tuning has failed, if it has."""
        return self._secrets.state(replace(self._state, trials=[])).failure

    @property
    def counts(self) -> dict[Status, int]:
        """How many trials have each status."""
        counts = Counter(trial.status for trial in self.trials)
        return {status: counts[status] for status in Status if counts[status]}

    @property
    def fixed_hyperparameters(self) -> dict[str, Any]:
        """The hyperparameters that all trials share."""
        fixed = self.as_written(self._plan.spec.hyperparameters)
        return {name: value for name, value in fixed.items() if name not in self.search.ranges}

    @property
    def ranges(self) -> dict[str, str]:
        """Each range that is searched, in words."""
        return {name: range_text(name, self._plan) for name in self.search.ranges}

    @property
    def columns(self) -> list[str]:
        """The columns by which the trials can be sorted."""
        return ["trial", "status", "objective", *(VALUE_COLUMN + name for name in self.search.ranges), "duration"]

    def as_written(self, values: dict[str, Any]) -> dict[str, Any]:
        """Hyperparameters as the user wrote them. The SageMaker API gives each as a text, which may hold JSON."""
        spec = self._plan.spec
        if not spec.encoded_hyperparameters:
            return spellings.restored(values, spec.spellings)
        return {name: spellings.parse(each) if isinstance(each, str) else each for name, each in values.items()}

    def shown(self, trial: Trial) -> Trial:
        """A copy of a trial without secrets, with a value for each range. Of its failure, only the cause is left."""
        safe = self._secrets.trial(trial)
        values = self.as_written({name: safe.values.get(name) for name in self.search.ranges})
        return replace(safe, values=values, failure=safe.failure and cause_text(safe, self.search))

    def row(self, trial: Trial, store: Store) -> TrialRow:
        job = job_of(trial.name, self.record.id, store, self._home)
        latest = None
        if job and trial.objective is None:
            latest = next((point for point in store.metrics.latest(job) if point.name == self.search.objective), None)
        return TrialRow(self.shown(trial), job is not None, latest)

    def sorted_trials(self, column: str, *, is_descending: bool, now: float) -> list[Trial]:
        """The trials by one of `columns`. Those with no value in it come last, the running ones first among them."""
        if column not in self.columns:
            raise InputError(f'The trials of {self.record.name} have no column "{column}".')
        keyed = [(self._sort_key(trial, column, now), trial) for trial in self.trials]
        valued = sorted((pair for pair in keyed if pair[0]), key=lambda pair: pair[0], reverse=is_descending)
        others = sorted((trial for key, trial in keyed if not key), key=lambda trial: trial.status.ended)
        return [trial for _, trial in valued] + others

    def _sort_key(self, trial: Trial, column: str, now: float) -> tuple[Any, ...]:
        """What a trial is sorted by in a column. Empty if it has no value there."""
        if column == "trial":
            return (trial.index,)
        if column == "status":
            return (trial.status,)
        if column == "duration":
            return ((trial.ended_at or now) - trial.created_at,)
        if column == "objective":
            return () if trial.objective is None else (trial.objective,)
        name = column.removeprefix(VALUE_COLUMN)
        value = self.as_written({name: trial.values.get(name)})[name]
        if is_number(value):
            return ("number", value)
        return ("text", spellings.as_json(value))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)

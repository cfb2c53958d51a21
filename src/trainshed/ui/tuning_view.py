"""A tuning as the page shows it: without secrets, and with its trials in the order that the user has chosen."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from trainshed.core import spellings
from trainshed.core.errors import InputError, JobNotFoundError
from trainshed.core.redaction import Redactor
from trainshed.core.sagemaker import Kind
from trainshed.core.status import Status
from trainshed.core.text import some_of
from trainshed.store.database import Store
from trainshed.store.records import MetricPoint, RunRecord
from trainshed.supervisor.runs.liveness import settled
from trainshed.tuning.trials import Trial, best_of
from trainshed.tuning.tunings import Tuning
from trainshed.ui.renderer import setting_text

VALUE_COLUMN = "hp."  # before the name of a hyperparameter, which may be that of another column

_VALUES_LISTED = 20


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

    def __init__(self, record: RunRecord, home: Path) -> None:
        tuning = Tuning(record, home)
        self.record = record
        self.search = tuning.plan.search
        self._spec = tuning.plan.spec
        self.trials = tuning.state.trials  # these hold secrets: show them through `shown`
        self.best = best_of(self.trials, self.search)
        self._redactor = Redactor()
        ranges = {name: each for name, each in self.search.ranges.items() if isinstance(each, list)}
        self._redactor.value([self._spec.hyperparameters, self._spec.environment, self._spec.args, ranges])

    @property
    def failure(self) -> str | None:
        """Why the tuning has failed, if it has."""
        failures = self.record.facts.failures
        return self._redactor.message(failures[0].message) if failures else None

    @property
    def counts(self) -> dict[Status, int]:
        """How many trials have each status."""
        counts = Counter(trial.status for trial in self.trials)
        return {status: counts[status] for status in Status if counts[status]}

    @property
    def fixed_hyperparameters(self) -> dict[str, Any]:
        """The hyperparameters that all trials share."""
        written = spellings.restored(self._spec.hyperparameters, self._spec.spellings)
        fixed = {name: self.decoded(value) for name, value in written.items() if name not in self.search.ranges}
        return dict(self._redactor.value(fixed))

    @property
    def ranges(self) -> dict[str, str]:
        """Each range that is searched, in words."""
        texts = {}
        for name, each in self.search.ranges.items():
            if isinstance(each, list):
                values = [setting_text(self.shown_value(name, self.decoded(value))) for value in each]
                texts[name] = some_of(values, _VALUES_LISTED)
            else:
                scale = "" if each.scale == "auto" else f" ({each.scale})"
                texts[name] = f"{each.min} to {each.max}{scale}"
        return texts

    @property
    def columns(self) -> list[str]:
        """The columns by which the trials can be sorted."""
        return ["trial", "status", "objective", *(VALUE_COLUMN + name for name in self.search.ranges), "duration"]

    def value(self, trial: Trial, name: str) -> Any:
        """The trial's value of one hyperparameter, as its script got it."""
        return self.decoded(trial.values.get(name))

    def shown_value(self, name: str, value: Any) -> Any:
        """A hyperparameter's value without secrets."""
        return self._redactor.value({name: value})[name]

    def shown(self, trial: Trial) -> Trial:
        """A copy of a trial without secrets. Its failure is cut to the first line, which has the cause."""
        values = {name: self.shown_value(name, self.value(trial, name)) for name in self.search.ranges}
        failure = trial.failure and self._redactor.message(trial.failure).partition("\n")[0]
        return replace(trial, values=values, failure=failure)

    def row(self, trial: Trial, store: Store) -> TrialRow:
        job = store.jobs.find(trial.name)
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
            return (len(trial.name), trial.name)  # -1000 comes after -999
        if column == "status":
            return (trial.status,)
        if column == "duration":
            return ((trial.ended_at or now) - trial.created_at,)
        if column == "objective":
            return () if trial.objective is None else (trial.objective,)
        value = self.value(trial, column.removeprefix(VALUE_COLUMN))
        if is_number(value):
            return ("number", value)
        return ("text", spellings.as_json(value))

    def decoded(self, value: Any) -> Any:
        """A hyperparameter's value. The SageMaker API gives each as a text, which may hold JSON."""
        is_encoded = self._spec.encoded_hyperparameters and isinstance(value, str)
        return spellings.parse(value) if is_encoded else value


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)

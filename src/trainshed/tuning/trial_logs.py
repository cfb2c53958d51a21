"""A tuning's log, which is made of the logs of its trials."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainshed.client.child_logs import is_from, labelled
from trainshed.core.events import LogEntry, Notice
from trainshed.core.sagemaker import Kind
from trainshed.store import log
from trainshed.store.database import open_store
from trainshed.system.paths import JobPaths
from trainshed.tuning.state import Plan, State
from trainshed.tuning.summary import Secrets, result_text, values_text
from trainshed.tuning.trials import Trial


class TrialLogs:
    """Gives what a tuning's trials have printed, each between a line with its values and one with its result.

    With a `host` or a `rank`, it gives only what those printed, as for a job.
    """

    def __init__(self, tuning: int, plan: Plan, home: Path, host: str | None, rank: int | None) -> None:
        self._tuning = tuning
        self._plan = plan
        self._secrets = Secrets(plan)
        self._home = home
        self._host = host
        self._rank = rank
        self._readers: dict[str, log.Reader] = {}
        self._read_to_end: dict[str, float | None] = {}  # when each had ended; a resumed trial ends again

    def new_entries(self, state: State) -> Iterator[LogEntry]:
        """What has been added since the last call, trial by trial."""
        with open_store(self._home) as store:
            with_job = set(store.runs.children(self._tuning))
        for trial in state.trials:
            is_read = trial.status.ended and self._read_to_end.get(trial.name, -1) == trial.ended_at
            if not is_read:
                yield from filter(self._is_wanted, self._entries_of(trial, trial.name in with_job))

    def _entries_of(self, trial: Trial, has_job: bool) -> Iterator[LogEntry]:
        safe = self._secrets.trial(trial)
        if trial.name not in self._readers:
            self._readers[trial.name] = log.Reader(JobPaths.of(self._home, trial.name, Kind.TRAINING).log)
            yield Notice(trial.created_at, f"{trial.name} begins: {values_text(safe, self._plan)}")
        if has_job:
            yield from self._printed_by(trial)
        else:
            yield Notice(trial.created_at, f"{trial.name} has been removed, with its log")
        if trial.status.ended:
            self._read_to_end[trial.name] = trial.ended_at
            search = self._plan.search
            metric = "" if trial.objective is None else f"{search.objective} "
            yield Notice(trial.ended_at or time.time(), f"{trial.name} ends: {metric}{result_text(safe, search)}")

    def _printed_by(self, trial: Trial) -> Iterator[LogEntry]:
        """The new entries of a trial's own log, marked with its number."""
        reader = self._readers[trial.name]
        with suppress(FileNotFoundError):  # it is being removed
            for entry in reader.new_entries():
                yield labelled(entry, trial.label)
            if trial.ended_at and log.is_torn(reader.path):
                yield log.damage_notice(reader.path, trial.ended_at)

    def _is_wanted(self, entry: LogEntry) -> bool:
        return is_from(entry, self._host, self._rank)

"""The handle on a tuning, which is a managed run whose steps are its trials."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from trainshed.client.job import Job
from trainshed.client.log_view import ON_STDERR
from trainshed.client.parent_runs import ParentRun
from trainshed.client.progress_line import PROGRESS_LINE
from trainshed.core.errors import InputError
from trainshed.core.events import LogEntry
from trainshed.core.sagemaker import Kind
from trainshed.core.status import StopRequest
from trainshed.store.database import open_store
from trainshed.system.locks import is_locked
from trainshed.tuning import description, start, summary
from trainshed.tuning.state import DamagedTuningError, Plan, State, read_state
from trainshed.tuning.trial_logs import TrialLogs
from trainshed.tuning.trial_progress import with_progress
from trainshed.tuning.trials import Trial, job_of

__all__ = ["DamagedTuningError", "Plan", "State", "Tuning", "every", "find"]

_POLL_S = 0.1


class Tuning(ParentRun):
    """A search for hyperparameters. Get one from `trainshed.tune`, `submit_tuning`, `get_tuning` or `list_tunings`.

    Each answer is read anew, and so is current.
    """

    kind = Kind.TUNING
    _noun = "tuning"

    @cached_property
    def plan(self) -> Plan:
        """What the tuning was asked to do. Raises `DamagedTuningError`."""
        with self._opened() as (_, store):
            plan = store.runs.spec(self.id, Plan)
        if plan is None:
            raise DamagedTuningError(f"Tuning {self.name} is damaged: the job store cannot read its plan.")
        return plan

    @property
    def state(self) -> State:
        """The status and the trials, as of one moment."""
        search = None
        with suppress(DamagedTuningError):  # which whoever shows the trials will meet too
            search = self.plan.search
        with self._opened() as (record, store):
            return read_state(record, search, store, self._home)

    @property
    def failure(self) -> str | None:
        """Why the tuning has failed, if it has."""
        failures = self.record.facts.failures
        return failures[0].message if failures else None

    @property
    def trials(self) -> list[Trial]:
        """Each trial's `name`, `values`, `status`, `objective` and `failure`, also if its job has been removed."""
        return self.state.trials

    @property
    def best(self) -> Job | None:
        """The job of the trial with the best objective so far. None if there is none, or it has been removed."""
        trial = self.state.best(self.plan.search)
        with open_store(self._home) as store:
            job = job_of(trial.name, self.id, store, self._home) if trial else None
        return Job(job.name, self._home) if job else None

    def require_best(self) -> Job:
        """As `best`, but raises `InputError` with the reason if there is none."""
        job = self.best
        if job:
            return job
        state = self.state
        search = self.plan.search
        trial = state.best(search)
        advice = f"`trainshed show {self.name}` lists its trials."
        if trial:
            raise InputError(f"{trial.name}, the best trial of {self.name}, has been removed. {advice}")
        when = "" if state.status.ended else " yet"
        reason = f'none has ended with a number for "{search.objective}"'
        raise InputError(f"{self.name} has no best trial{when}: {reason}. {advice}")

    def jobs(self) -> list[Job]:
        """The jobs of the trials, in order. Those that have been removed are left out."""
        with open_store(self._home) as store:
            return [Job(child.name, self._home) for child in store.runs.child_records(self.id)]

    def describe(self) -> dict[str, Any]:
        """The tuning in the shape of DescribeHyperParameterTuningJob, as `trainshed show --json` prints it."""
        return description.describe(self.record, self.plan, self.state, self.paths)

    def states(self) -> Iterator[State]:
        """The state again and again, until the tuning has ended. The last one holds its verdict."""
        while True:
            state = self.state
            yield state
            if state.status.ended:
                return
            time.sleep(_POLL_S + state.pause_s)

    def log_entries(
        self, *, follow: bool = False, host: str | None = None, rank: int | None = None
    ) -> Iterator[LogEntry]:
        """The trials' logs, piece by piece, with each trial's number before its hosts. With `follow`, until the end."""
        logs = TrialLogs(self.id, self.plan, self._home, host, rank)
        for state in self.states() if follow else [self.state]:
            yield from logs.new_entries(state)

    def follow(self, *, since: float = 0) -> Self:
        """Print each trial as it ends, until the tuning has ended. Those that ended before `since` are left out."""
        for line in summary.trial_lines(self.plan, with_progress(self.states(), self._home), since):
            PROGRESS_LINE.wipe()
            sys.stdout.write(f"{line}\n")
            sys.stdout.flush()
        return self

    def stop(self, *, now: bool = False) -> None:
        """Ask the tuning and its running trials to stop, as `Job.stop` does, and return at once. Safe to repeat."""
        request = StopRequest.NOW if now else StopRequest.GRACEFUL
        with open_store(self._home) as store, store.transaction():
            store.runs.request_stop(self.id, request)
            for child in store.runs.child_records(self.id):  # they may have outlived the tuner
                if not child.phase.status.ended:
                    store.runs.request_stop(child.id, request)

    def resume(self) -> Self:
        """Continue a tuning that has ended, and return at once. Unfinished trials go on from their checkpoints."""
        start.resume(self.record, self.plan, ON_STDERR, self._home)
        return self

    def _is_live(self) -> bool:
        return is_locked(self.paths.lock)


def find(name: str, home: Path) -> Tuning | None:
    with open_store(home) as store:
        record = store.runs.find(Kind.TUNING, name)
    return Tuning(record, home) if record else None


def every(home: Path) -> list[Tuning]:
    with open_store(home) as store:
        return [Tuning(record, home) for record in store.runs.of_kind(Kind.TUNING)]

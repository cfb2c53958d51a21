"""The handle on a tuning, which is a managed run whose steps are its trials."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from trainshed.client.disk_usage import DiskItem, remove_run
from trainshed.client.job import Job
from trainshed.client.log_view import ON_STDERR, LogView
from trainshed.client.progress_line import PROGRESS_LINE
from trainshed.core.errors import InputError, JobFailedError, JobNotFoundError
from trainshed.core.events import LogEntry
from trainshed.core.sagemaker import Kind
from trainshed.core.status import Status, StopRequest
from trainshed.store import log
from trainshed.store.database import Store, open_store
from trainshed.store.records import RunRecord
from trainshed.supervisor.runs import removal
from trainshed.supervisor.runs.liveness import settled
from trainshed.system import paths
from trainshed.system.files import size_of
from trainshed.system.locks import is_locked
from trainshed.system.paths import RunPaths
from trainshed.tuning import description, start, summary
from trainshed.tuning.state import DamagedTuningError, Plan, State, read_state
from trainshed.tuning.trial_logs import TrialLogs
from trainshed.tuning.trial_progress import with_progress
from trainshed.tuning.trials import Trial, job_of

__all__ = ["DamagedTuningError", "Plan", "State", "Tuning", "disk_items", "every", "find"]

_POLL_S = 0.1


class Tuning:
    """A search for hyperparameters. Get one from `trainshed.tune`, `submit_tuning`, `get_tuning` or `list_tunings`.

    Each answer is read anew, and so is current.
    """

    def __init__(self, record: RunRecord, home: Path) -> None:
        self.id = record.id
        self.name = record.name
        self.created_at = record.created_at
        self.paths = RunPaths.of(home, record.name, Kind.TUNING)
        self._home = home

    def __repr__(self) -> str:
        return f"<Tuning {self.name}>"

    @cached_property
    def plan(self) -> Plan:
        """What the tuning was asked to do. Raises `DamagedTuningError`."""
        with self._opened() as (_, store):
            plan = store.runs.spec(self.id, Plan)
        if plan is None:
            raise DamagedTuningError(f"Tuning {self.name} is damaged: the job store cannot read its plan.")
        return plan

    @property
    def record(self) -> RunRecord:
        with self._opened() as (record, _):
            return record

    @property
    def state(self) -> State:
        """The status and the trials, as of one moment."""
        search = None
        with suppress(DamagedTuningError):  # which whoever shows the trials will meet too
            search = self.plan.search
        with self._opened() as (record, store):
            return read_state(record, search, store, self._home)

    @property
    def status(self) -> Status:
        return self.record.phase.status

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

    def running_jobs(self) -> list[Job]:
        """Those of `jobs` that have not ended."""
        with self._opened() as (record, store):
            return [Job(child.name, self._home) for child in removal.running_children(record, store, self._home)]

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

    def logs(self, *, host: str | None = None, rank: int | None = None, tags: bool = True) -> str:
        """The trials' logs so far, as one text."""
        return "".join(text for text, _ in LogView(tags=tags).pieces(self.log_entries(host=host, rank=rank)))

    def follow(self, *, since: float = 0) -> Self:
        """Print each trial as it ends, until the tuning has ended. Those that ended before `since` are left out."""
        for line in summary.trial_lines(self.plan, with_progress(self.states(), self._home), since):
            PROGRESS_LINE.wipe()
            sys.stdout.write(f"{line}\n")
            sys.stdout.flush()
        return self

    def wait(self, timeout: float | None = None) -> Status:
        """Wait for the end. After `timeout` seconds, raise TimeoutError and leave the tuning running."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        pauses = log.poll_pauses()
        while is_locked(self.paths.lock):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{self.name} is still {self.status} after {timeout:g} s.")
            time.sleep(next(pauses))
        return self.status

    def check(self) -> Self:
        """Wait for the end, and raise `JobFailedError` with the cause unless the tuning completed."""
        status = self.wait()
        if status is not Status.COMPLETED:
            failure = self.failure
            raise JobFailedError(f"{self.name} ended as {status}" + (f": {failure}" if failure else "."))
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

    def remove(self, *, force: bool = False) -> None:
        """Delete the tuning and its trials, as `Job.remove` does. `force` ends what still runs."""
        removal.remove(self.record, self._home, force=force, with_children=True)

    @contextmanager
    def _opened(self) -> Iterator[tuple[RunRecord, Store]]:
        """The tuning's record as it is now, and the store, which is open for the block."""
        with open_store(self._home) as store:
            record = store.runs.with_id(self.id)
            if record is None:
                raise JobNotFoundError(f"The tuning {self.name} has been removed.")
            yield settled(record, store, self._home), store


def find(name: str, home: Path) -> Tuning | None:
    with open_store(home) as store:
        record = store.runs.find(Kind.TUNING, name)
    return Tuning(record, home) if record else None


def every(home: Path) -> list[Tuning]:
    with open_store(home) as store:
        return [Tuning(record, home) for record in store.runs.of_kind(Kind.TUNING)]


def disk_items() -> Iterator[DiskItem]:
    """The room that tunings take, for `gc`. Their trials are jobs, each of which `gc` judges by its own age."""
    home = paths.home()
    with open_store(home) as store:
        records = [settled(record, store, home) for record in store.runs.of_kind(Kind.TUNING)]
    for record in records:
        size = size_of(RunPaths.of(home, record.name, record.kind).folder)
        yield DiskItem("Tunings", size, record.ended_at, partial(remove_run, record), record.name)

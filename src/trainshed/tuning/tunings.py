"""A tuning is a folder: its plan, its snapshot, and the state that its process keeps there."""

import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from trainshed.client import api, submission
from trainshed.client.disk_usage import Holding
from trainshed.core import wire
from trainshed.core.errors import InputError, JobNotFoundError, TrainshedError, explain
from trainshed.core.spec import JobSpec
from trainshed.core.spec_rules import MAX_NAME_LENGTH
from trainshed.core.status import Status
from trainshed.system import paths, processes
from trainshed.system.files import atomic_file, remove_tree, size_of
from trainshed.system.locks import is_locked
from trainshed.system.scratch import claim
from trainshed.tuning.search import Search
from trainshed.tuning.trials import Trial, refreshed, trial_name

T = TypeVar("T")

_LONGEST_NAME = MAX_NAME_LENGTH - len("-10000")


class DamagedTuningError(TrainshedError):
    """One of a tuning's files cannot be used."""


class Plan(Struct, frozen=True):
    spec: JobSpec
    search: Search
    created_at: float
    trial_request: dict[str, Any] | None = None  # if it came through the SageMaker API
    warnings: list[str] = []


class State(Struct, frozen=True):
    status: Status = Status.IN_PROGRESS
    trials: list[Trial] = []
    failure: str | None = None
    ended_at: float | None = None

    @property
    def pause_s(self) -> float:
        """Between two writings or readings, each of which takes all the trials."""
        return len(self.trials) / 2000

    def best(self, search: Search) -> Trial | None:
        scored = [trial for trial in self.trials if trial.objective is not None]
        return min(scored, key=lambda trial: search.loss(trial.objective or 0), default=None)


class Tuning:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.code = folder / "code"
        self.request = folder / "request.json"

    @property
    def plan(self) -> Plan:
        """Raises `DamagedTuningError`."""
        return self._read("plan.json", Plan)

    @property
    def state(self) -> State:
        """What the tuner has recorded. Where it cannot speak for the trials, their jobs do."""
        is_live = is_locked(self.folder / "lock")  # asked first, so that a verdict is not missed
        try:
            state = self._read("state.json", State)
        except DamagedTuningError as error:
            state = State(trials=self._from_jobs([]))
            if not is_live:  # otherwise the tuner will write it again
                return replace(state, status=Status.FAILED, failure=str(error))
        if state.status.ended:
            return state
        if not is_live:
            reason = "The tuner ended without a verdict: it was killed, or the machine restarted"
            return State(Status.FAILED, self._from_jobs(state.trials), reason)
        return replace(state, status=Status.STOPPING) if self.is_asked_to_stop else state

    @property
    def changed_at(self) -> float:
        """When the state was last written."""
        state = self.folder / "state.json"
        return (state if state.exists() else self.folder).stat().st_mtime

    @property
    def is_asked_to_stop(self) -> bool:
        return (self.folder / "stop").exists()

    def stop(self) -> None:
        (self.folder / "stop").touch()

    def remove(self) -> bool:
        """Its trials are jobs, and stay. It goes from the list in one step."""
        (area := paths.home() / "staging-tunings").mkdir(exist_ok=True)
        remove_tree(self.folder.rename(area / os.urandom(8).hex()))
        return True

    def keep(self, state: State) -> None:
        with atomic_file(self.folder / "state.json") as file:
            file.write(wire.encode(state))

    def _read(self, name: str, kind: type[T]) -> T:
        path = self.folder / name
        try:
            return wire.decode(path.read_bytes(), kind)
        except (OSError, ValueError, RecursionError) as error:
            raise DamagedTuningError(f"{path} is damaged ({explain(error)}).") from None

    def _from_jobs(self, recorded: list[Trial]) -> list[Trial]:
        """The recorded trials as they are now, and those that were submitted after the last record."""
        try:
            plan = self.plan
        except DamagedTuningError:  # which whoever shows the trials will meet too
            return recorded
        trials = list(recorded)
        while unrecorded := self._submitted_trial(plan, len(trials) + 1):
            trials.append(unrecorded)
        return [trial if trial.status.ended else refreshed(trial, plan.search.objective) for trial in trials]

    def _submitted_trial(self, plan: Plan, number: int) -> Trial | None:
        """The trial of this number, unless there is no job of its name or that job is somebody else's."""
        try:
            job = api.get_job(trial_name(self.name, number)).record
        except JobNotFoundError:
            return None
        has_our_code = (job.spec.source_dir, job.spec.entry_point) == (plan.spec.source_dir, plan.spec.entry_point)
        has_values = plan.search.ranges.keys() <= job.spec.hyperparameters.keys()
        if not (has_our_code and has_values and job.created_at >= plan.created_at):
            return None
        return Trial(job.name, {name: job.spec.hyperparameters[name] for name in plan.search.ranges}, job.created_at)


def find(name: str) -> Tuning | None:
    folder = paths.home() / "tunings" / name
    return Tuning(folder) if re.fullmatch(r"\w[\w.-]{0,62}", name) and folder.is_dir() else None


def every() -> list[Tuning]:
    return [Tuning(folder) for folder in paths.home().glob("tunings/*") if folder.is_dir()]


def holdings() -> Iterator[Holding]:
    for tuning in every():
        ended_at = tuning.changed_at if tuning.state.status.ended else None
        yield Holding("Tunings", size_of(tuning.folder), ended_at, tuning.remove)


def start(plan: Plan, say: Callable[[str], None], request: dict[str, Any] | None = None) -> Tuning:
    """A refusal leaves nothing behind."""
    name = plan.spec.name or submission.default_name(plan.spec, _LONGEST_NAME)
    if len(name) > _LONGEST_NAME:
        raise InputError(f"A tuning's name has up to {_LONGEST_NAME} characters, since its trials add their numbers.")
    if find(name):
        raise InputError(f'A tuning named "{name}" already exists. Choose another --name.')
    home = paths.home()
    folder, lock = claim(home / "staging-tunings", name, kept_s=60)
    try:
        staged = Tuning(folder)
        spec = submission.prepare(replace(plan.spec, name=trial_name(name, 1)), staged.code, say)
        (folder / "plan.json").write_bytes(wire.encode(replace(plan, spec=spec, created_at=time.time())))
        if request:
            staged.request.write_bytes(wire.encode(request))
        staged.keep(State())
        (home / "tunings").mkdir(exist_ok=True)
        tuning = Tuning(folder.rename(home / "tunings" / name))
        with open(os.devnull, "r+b") as nothing, (tuning.folder / "tuner.err").open("ab") as errors:
            stdio = nothing.fileno(), nothing.fileno(), errors.fileno()
            processes.launch("trainshed.tuning.tuner", [str(tuning.folder)], stdio, keep=[lock])()
        return tuning
    finally:
        os.close(lock)
        remove_tree(folder)

"""A tuning is a folder: its plan, its snapshot, and the state that its process keeps there."""

import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from trainshed.client import submission
from trainshed.client.holdings import Holding
from trainshed.parts import paths, processes
from trainshed.parts.files import atomic_file, remove_tree, size_of
from trainshed.parts.locks import is_locked
from trainshed.parts.scratch import claim
from trainshed.tuning.search import Search
from trainshed.vocabulary import wire
from trainshed.vocabulary.errors import InputError
from trainshed.vocabulary.spec import JobSpec
from trainshed.vocabulary.spec_rules import MAX_NAME_LENGTH
from trainshed.vocabulary.status import Status

_LONGEST_NAME = MAX_NAME_LENGTH - len("-10000")


class Plan(Struct, frozen=True):
    spec: JobSpec
    search: Search
    created_at: float
    trial_request: dict[str, Any] | None = None  # if it came through the SageMaker API
    warnings: list[str] = []


class Trial(Struct, frozen=True):
    name: str  # its job's
    values: dict[str, Any]
    created_at: float
    status: Status = Status.IN_PROGRESS
    objective: float | None = None
    failure: str | None = None
    started_at: float | None = None
    ended_at: float | None = None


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
        return wire.decode((self.folder / "plan.json").read_bytes(), Plan)

    @property
    def state(self) -> State:
        is_live = is_locked(self.folder / "lock")  # asked first, so that a verdict is not missed
        state = wire.decode((self.folder / "state.json").read_bytes(), State)
        if state.status.ended:
            return state
        if not is_live:
            reason = "The tuner ended without a verdict: it was killed, or the machine restarted"
            return replace(state, status=Status.FAILED, failure=reason)
        return replace(state, status=Status.STOPPING) if self.is_asked_to_stop else state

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


def find(name: str) -> Tuning | None:
    folder = paths.home() / "tunings" / name
    return Tuning(folder) if re.fullmatch(r"\w[\w.-]{0,62}", name) and folder.is_dir() else None


def every() -> list[Tuning]:
    return list(map(Tuning, paths.home().glob("tunings/*")))


def holdings() -> Iterator[Holding]:
    for tuning in every():
        ended_at = (tuning.folder / "state.json").stat().st_mtime if tuning.state.status.ended else None
        yield Holding("Tunings", size_of(tuning.folder), ended_at, tuning.remove)


def start(plan: Plan, say: Callable[[str], None], request: dict[str, Any] | None = None) -> Tuning:
    """A refusal leaves nothing behind."""
    name = plan.spec.name or submission.default_name(plan.spec, _LONGEST_NAME)
    if len(name) > _LONGEST_NAME:
        raise InputError(f"A tuning's name has up to {_LONGEST_NAME} characters, since its trials add their numbers.")
    if find(name):
        raise InputError(f'A tuning named "{name}" already exists. Choose another --name.')
    (home := paths.home()).mkdir(mode=0o700, parents=True, exist_ok=True)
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


def trial_name(tuning: str, number: int) -> str:
    return f"{tuning}-{number:03}"

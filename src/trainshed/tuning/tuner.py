"""The process of a tuning: it submits the trials, and learns from each one's end."""

import json
import math
import sqlite3
import statistics
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trainshed.client import submission
from trainshed.core.errors import explain
from trainshed.core.failure import Failure, FailureKind
from trainshed.core.reporter import SILENT
from trainshed.core.sagemaker import parse_hyperparameter
from trainshed.core.spec import JobSpec
from trainshed.core.status import Phase, Status, StopRequest
from trainshed.store.database import Store
from trainshed.store.records import Facts, RunRecord
from trainshed.system import linux, processes
from trainshed.tuning.sampling import Sampler
from trainshed.tuning.trials import Trial, best_of, refreshed, trial_name
from trainshed.tuning.tunings import Tuning

_POLL_S = 0.1
_COMPARES_EVERY_S = 2
_GIVES_UP_AFTER = 5  # trials, if none of them has given the objective
_PEERS_TO_COMPARE = 3


def manage(store: Store, run: RunRecord, home: Path) -> None:
    """Carry out a tuning whose lock this process holds."""
    linux.set_process_name("trainshed-tuner")
    processes.forbid_forking()  # each supervisor would carry Optuna and NumPy, and share the open store
    Tuner(Tuning(run, home), store, home).run()


class Tuner:
    """Keeps the allowed number of trials running until the search is done, hopeless or stopped."""

    def __init__(self, tuning: Tuning, store: Store, home: Path) -> None:
        self._tuning = tuning
        self._store = store
        self._home = home
        self._plan = tuning.plan
        self._search = self._plan.search
        self._sampler = Sampler(self._search)
        self._trials: list[Trial] = []
        self._curves: list[list[float]] = []  # the losses of each completed trial
        self._compared_at = 0.0
        self._failure: str | None = None

    def run(self) -> None:
        """Search, and record the verdict."""
        try:
            self._run_trials()
        except Exception as error:
            self._give_up(error)
        self._tuning.paths.reserve.unlink(missing_ok=True)
        phase, cause = self._verdict()
        failures = [Failure(FailureKind.SETUP, cause, time.time())] if cause else []
        self._store.runs.end(self._tuning.id, phase, Facts(failures=failures))

    def _give_up(self, error: Exception) -> None:
        """Stop the running trials after an error of the tuner's own, which may be that the disk is full."""
        self._tuning.paths.reserve.unlink(missing_ok=True)
        self._failure = f"The tuner cannot go on: {explain(error)}"
        for number in self._running():
            with suppress(sqlite3.Error):
                self._stop_trial(number)
        with suppress(OSError):
            traceback.print_exception(error)

    def _run_trials(self) -> None:
        deadline = self._tuning.created_at + (self._search.max_run or math.inf)
        while True:
            for number in self._running():
                self._look_at(number)
            running = self._running()
            must_stop = self._is_asked_to_stop() or time.time() > deadline
            if not must_stop and self._wants_more() and len(running) < self._search.parallel:
                self._submit()
                continue
            if not running:
                return
            for number in running if must_stop else self._laggards(running):
                self._stop_trial(number)
            time.sleep(_POLL_S)

    def _running(self) -> list[int]:
        """The numbers, from 0, of the trials that had not ended when they were last looked at."""
        return [number for number, trial in enumerate(self._trials) if not trial.status.ended]

    def _wants_more(self) -> bool:
        ended = [trial for trial in self._trials if trial.status.ended]
        is_hopeless = len(ended) >= _GIVES_UP_AFTER and all(trial.objective is None for trial in ended)
        return len(self._trials) < self._search.count and not (is_hopeless or self._failure)

    def _is_asked_to_stop(self) -> bool:
        return self._store.runs.stop_request(self._tuning.id) is not StopRequest.NONE

    def _submit(self) -> None:
        """Submit the next trial. If that is refused, the tuning submits no more, and fails once the others end."""
        plan = self._plan
        number = len(self._trials)
        name = trial_name(self._tuning.name, number + 1)
        values = self._sampler.ask(number)
        if plan.spec.encoded_hyperparameters:
            values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
        origin = submission.Origin(
            code=self._tuning.paths.code, parent=self._tuning.id, request=plan.trial_request, warnings=plan.warnings
        )
        try:
            submission.submit(_trial_spec(plan.spec, name, values), SILENT, origin)
        except Exception as error:
            self._failure = f"Cannot submit {name}: {explain(error)}"
            return
        self._trials.append(Trial(name, values, time.time()))
        self._store.runs.set_step(self._tuning.id, number, self._trials[number])

    def _look_at(self, number: int) -> None:
        """Note what has changed in a running trial. If it has ended, the sampler learns from it."""
        trial = refreshed(self._trials[number], self._search.objective, self._store, self._home)
        if trial == self._trials[number]:
            return
        self._trials[number] = trial
        self._store.runs.set_step(self._tuning.id, number, trial)
        if trial.status is Status.COMPLETED and self._search.early_stopping:
            self._curves.append(self._curve(number))
        if trial.status.ended:
            self._sampler.tell(number, trial.objective)

    def _laggards(self, running: list[int]) -> list[int]:
        """The running trials that early stopping gives up, if it is time to compare them."""
        if len(self._curves) < _PEERS_TO_COMPARE or time.time() < self._compared_at + _COMPARES_EVERY_S:
            return []
        self._compared_at = time.time()
        return [number for number in running if lags(self._curve(number), self._curves)]

    def _stop_trial(self, number: int) -> None:
        job = self._store.jobs.find(self._trials[number].name)
        if job:
            self._store.runs.request_stop(job.id, StopRequest.GRACEFUL)

    def _curve(self, number: int) -> list[float]:
        """The losses that a trial has printed so far."""
        job = self._store.jobs.find(self._trials[number].name)
        points = self._store.metrics.series(job.id, self._search.objective) if job else []
        return [self._search.loss(point.value) for point in points if math.isfinite(point.value)]

    def _verdict(self) -> tuple[Phase, str | None]:
        """How the tuning ends, and why if it fails."""
        if self._is_asked_to_stop():
            return Phase.STOPPED, None
        if self._failure:
            return Phase.FAILED, self._failure
        if best_of(self._trials, self._search):
            return Phase.COMPLETED, None
        causes = (f"{trial.name} failed: {trial.failure}" for trial in self._trials if trial.failure)
        advice = next(causes, "Check the pattern of that metric")
        return Phase.FAILED, f'No trial gave a number for "{self._search.objective}". {advice}'


def lags(curve: list[float], completed: list[list[float]]) -> bool:
    """SageMaker's median rule: whether the latest loss is above the median of the others' means up to that point."""
    means = [statistics.fmean(other[: len(curve)]) for other in completed if len(other) > len(curve) > 0]
    return len(means) >= _PEERS_TO_COMPARE and curve[-1] > statistics.median(means)


def _trial_spec(spec: JobSpec, name: str, values: dict[str, Any]) -> JobSpec:
    """The spec of one trial.

    Trials must not go on from each other's checkpoints, nor share the `model_dir` of SageMaker's TensorFlow.
    """
    hyperparameters = spec.hyperparameters | values
    if spec.encoded_hyperparameters and spec.framework_name == "tensorflow":
        model_dir = parse_hyperparameter(hyperparameters.get("model_dir", ""))
        if str(model_dir).startswith("s3://"):
            hyperparameters["model_dir"] = json.dumps(f"{model_dir}/{name}/model")
    checkpoints = spec.checkpoints and f"{spec.checkpoints.rstrip('/')}/{name}"
    return replace(spec, name=name, hyperparameters=hyperparameters, checkpoints=checkpoints)

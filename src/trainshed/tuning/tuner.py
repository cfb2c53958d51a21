"""The process of a tuning: it submits the trials, and learns from each one's end."""

import json
import math
import os
import statistics
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trainshed.client import api, submission
from trainshed.core.contract import parse_hyperparameter
from trainshed.core.errors import JobNotFoundError, TrainshedError, explain
from trainshed.core.spec import JobSpec
from trainshed.core.status import Status
from trainshed.system import linux, processes, server_port
from trainshed.tuning.trials import Trial, refreshed, trial_name
from trainshed.tuning.tunings import State, Tuning

_POLL_S = 0.1
_COMPARES_EVERY_S = 2
_GIVES_UP_AFTER = 5  # trials, if none of them has given the objective
_PEERS_TO_COMPARE = 3


def main(args: list[str]) -> None:
    """The caller has passed on the tuning's lock, already held."""
    processes.reset_signals()
    processes.forbid_forking()  # each supervisor would carry Optuna and NumPy
    server_port.hold(os.environ)
    processes.fork(lambda: Tuner(Tuning(Path(args[0]))).run())


class Tuner:
    def __init__(self, tuning: Tuning) -> None:
        from trainshed.tuning.sampling import Sampler

        self._tuning = tuning
        self._plan = tuning.plan
        self._search = self._plan.search
        self._sampler = Sampler(self._search)
        self._trials: list[Trial] = []
        self._curves: list[list[float]] = []  # the losses of each completed trial
        self._compared_at = 0.0
        self._failure: str | None = None

    def run(self) -> None:
        linux.set_process_name("trainshed-tuner")
        try:
            self._search_on()
        except Exception as error:
            traceback.print_exc()
            self._failure = f"The tuner cannot go on: {explain(error)}"
            for number, trial in enumerate(self._trials):
                if not trial.status.ended:
                    self._trials[number] = replace(trial, status=Status.STOPPED, ended_at=time.time())
                    with suppress(TrainshedError):
                        api.get_job(trial.name).stop()
        self._tuning.keep(self._verdict(State(trials=self._trials)))

    def _search_on(self) -> None:
        deadline, kept, kept_at = self._plan.created_at + (self._search.max_run or math.inf), State(), 0.0
        while True:
            running = [number for number, trial in enumerate(self._trials) if not self._look_at(number, trial)]
            must_stop = self._tuning.is_asked_to_stop or time.time() > deadline
            wants_more = not (
                must_stop or self._failure or self._is_hopeless() or len(self._trials) >= self._search.count
            )
            if time.monotonic() > kept_at + kept.pause_s and (state := State(trials=list(self._trials))) != kept:
                self._tuning.keep(kept := state)
                kept_at = time.monotonic()
            if wants_more and len(running) < self._search.parallel:
                self._submit()
            elif running:
                self._stop_some([self._trials[number].name for number in running], must_stop)
                time.sleep(_POLL_S)
            else:
                return

    def _submit(self) -> None:
        number, plan = len(self._trials), self._plan
        name, values = trial_name(self._tuning.name, number + 1), self._sampler.ask(number)
        if plan.spec.encoded_hyperparameters:
            values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
        origin = submission.Origin(self._tuning.code, plan.trial_request, plan.warnings)
        try:
            submission.submit(_trial_spec(plan.spec, name, values), lambda _: None, origin)
        except Exception as error:
            self._failure = f"Cannot submit {name}: {explain(error)}"
        else:
            self._trials.append(Trial(name, values, time.time()))

    def _look_at(self, number: int, trial: Trial) -> bool:
        """Whether it has ended."""
        if trial.status.ended:
            return True
        trial = refreshed(trial, self._search.objective)
        if trial.status is Status.COMPLETED and self._search.early_stopping:
            with suppress(JobNotFoundError):
                self._curves.append(self._curve(trial.name))
        self._trials[number] = trial
        if trial.status.ended:
            self._sampler.tell(number, trial.objective)
        return trial.status.ended

    def _stop_some(self, running: list[str], stops_all: bool) -> None:
        compares = len(self._curves) >= _PEERS_TO_COMPARE and time.time() > self._compared_at + _COMPARES_EVERY_S
        self._compared_at = time.time() if compares else self._compared_at
        for name in running:
            with suppress(JobNotFoundError):
                if stops_all or (compares and lags(self._curve(name), self._curves)):
                    api.get_job(name).stop()

    def _curve(self, name: str) -> list[float]:
        points = api.get_job(name).metrics().get(self._search.objective, [])
        return [self._search.loss(point.value) for point in points if math.isfinite(point.value)]

    def _is_hopeless(self) -> bool:
        ended = [trial for trial in self._trials if trial.status.ended]
        return len(ended) >= _GIVES_UP_AFTER and all(trial.objective is None for trial in ended)

    def _verdict(self, state: State) -> State:
        state = replace(state, ended_at=time.time())
        if self._tuning.is_asked_to_stop:
            return replace(state, status=Status.STOPPED)
        if state.best(self._search) and not self._failure:
            return replace(state, status=Status.COMPLETED)
        causes = (f"{trial.name} failed: {trial.failure}" for trial in self._trials if trial.failure)
        lack = (
            f'No trial gave a number for "{self._search.objective}". {next(causes, "Check the pattern of that metric")}'
        )
        return replace(state, status=Status.FAILED, failure=self._failure or lack)


def lags(curve: list[float], completed: list[list[float]]) -> bool:
    """SageMaker's median rule: whether the latest loss is above the median of the others' means up to that point."""
    means = [statistics.fmean(other[: len(curve)]) for other in completed if len(other) > len(curve) > 0]
    return len(means) >= _PEERS_TO_COMPARE and curve[-1] > statistics.median(means)


def _trial_spec(spec: JobSpec, name: str, values: dict[str, Any]) -> JobSpec:
    """Trials must not go on from each other's checkpoints, nor share the `model_dir` of SageMaker's TensorFlow."""
    hyperparameters = spec.hyperparameters | values
    if spec.encoded_hyperparameters and spec.framework_name == "tensorflow":
        model_dir = parse_hyperparameter(hyperparameters.get("model_dir", ""))
        if str(model_dir).startswith("s3://"):
            hyperparameters["model_dir"] = json.dumps(f"{model_dir}/{name}/model")
    checkpoints = spec.checkpoints and f"{spec.checkpoints.rstrip('/')}/{name}"
    return replace(spec, name=name, hyperparameters=hyperparameters, checkpoints=checkpoints)

"""The process of a tuning: it submits the trials, and learns from each one's end."""

import itertools
import json
import math
import sqlite3
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trainshed.client import resumption, submission
from trainshed.core.errors import explain
from trainshed.core.failure import Failure, FailureKind
from trainshed.core.reporter import SILENT
from trainshed.core.sagemaker import Kind, parse_hyperparameter, reference_to
from trainshed.core.spec import JobSpec
from trainshed.core.status import Phase, Status, StopRequest
from trainshed.runtimes.warm import standbys
from trainshed.store.database import Store
from trainshed.store.records import JobRecord, RunRecord
from trainshed.supervisor.runs.start import launch_often
from trainshed.system import linux
from trainshed.tuning.completion import completion
from trainshed.tuning.early_stopping import EarlyStopper
from trainshed.tuning.sampling import Sampler
from trainshed.tuning.search import as_text
from trainshed.tuning.trials import Trial, best_of, job_of, refreshed, trial_name, unfinished, was_cut_short
from trainshed.tuning.tunings import Tuning

_POLL_S = 0.1
_GIVES_UP_AFTER = 5  # trials, if none of them has given the objective


def manage(store: Store, run: RunRecord, home: Path, _lock: int) -> None:
    """Carry out a tuning whose lock this process holds."""
    linux.set_process_name("trainshed-tuner")
    launch_often()
    Tuner(run, store, home).run()


class Tuner:
    """Keeps the allowed number of trials running until the search is done, hopeless or stopped.

    It starts from the tuning's notes, so a resumed tuning goes on where it was. Trials are numbered from 0 here.
    """

    def __init__(self, run: RunRecord, store: Store, home: Path) -> None:
        self._tuning = Tuning(run, home)
        self._facts = run.facts
        self._store = store
        self._home = home
        self._plan = self._tuning.plan
        self._search = self._plan.search
        self._deadline = time.time() + (self._search.max_run or math.inf)
        noted = store.runs.steps(run.id, Trial)
        self._trials = {trial.index: trial for trial in noted}
        self._to_resume = {trial.index for trial in unfinished(noted, run.id, store, home)}
        self._sampler = Sampler(self._search, {trial.index: trial.values for trial in noted}, self._plan.parents)
        self._stopper = EarlyStopper(self._search, store)
        self._is_complete = False  # by one of the search's criteria
        self._failure: str | None = None

    def run(self) -> None:
        """Search, and record the verdict."""
        try:
            for trial in self._finished():
                self._learn_from(trial)
            self._check_criteria()
            self._run_trials()
        except Exception as error:
            self._give_up(error)
        self._tuning.paths.reserve.unlink(missing_ok=True)
        phase, cause = self._verdict()
        failures = [Failure(FailureKind.SETUP, cause, time.time())] if cause else []
        standbys.withdraw_claims(reference_to(Kind.TUNING, self._tuning.name), self._home)
        self._store.runs.end(self._tuning.id, phase, replace(self._facts, failures=failures))

    def _give_up(self, error: Exception) -> None:
        """Stop the running trials after an error of the tuner's own, which may be that the disk is full."""
        self._tuning.paths.reserve.unlink(missing_ok=True)
        self._failure = f"The tuner cannot go on: {explain(error)}"
        for number in self._running():
            with suppress(sqlite3.Error):
                self._stop_trial(number, StopRequest.GRACEFUL)
        with suppress(OSError):
            traceback.print_exception(error)

    def _run_trials(self) -> None:
        while True:
            for number in self._running():
                self._look_at(number)
            running = self._running()
            stop = self._stop_request()
            has_room = not stop and len(running) < self._search.parallel
            if has_room and self._start_another():
                continue
            if not running:
                return
            if stop:
                for number in running:
                    self._stop_trial(number, stop)
            elif self._is_complete:
                self._stop_alone(running)
            elif self._stopper.is_due():
                self._stop_alone(self._stopper.laggards({number: self._job(number) for number in running}))
            time.sleep(_POLL_S)

    def _running(self) -> list[int]:
        """The numbers of the trials that had not ended when they were last looked at."""
        return [number for number, trial in self._trials.items() if not trial.status.ended]

    def _finished(self) -> list[Trial]:
        """The trials that have ended for good."""
        return [trial for trial in self._trials.values() if trial.status.ended and trial.index not in self._to_resume]

    def _stop_request(self) -> StopRequest:
        """How firmly the trials are to be stopped: as the user has asked, or because the time is up."""
        asked = self._store.runs.stop_request(self._tuning.id)
        return max(asked, StopRequest.GRACEFUL) if time.time() > self._deadline else asked

    def _start_another(self) -> bool:
        """Resume an unfinished trial, or else submit a new one. False if the search wants none now."""
        finished = self._finished()
        is_hopeless = len(finished) >= _GIVES_UP_AFTER and all(trial.objective is None for trial in finished)
        if is_hopeless or self._failure or self._is_complete:
            return False
        waiting = [number for number in self._to_resume if self._trials[number].status.ended]
        if waiting:
            self._resume(min(waiting))
            return True
        if len(self._trials) < self._search.count:
            self._submit()
            return True
        return False

    def _resume(self, number: int) -> None:
        """Give a trial another attempt. A refusal has the same effect as in `_submit`."""
        self._to_resume.remove(number)
        trial = self._trials[number]
        job = self._job(number)
        try:
            if job and job.ended_at == trial.ended_at:  # or the user has removed or resumed it meanwhile
                resumption.resume(job, self._home, SILENT)
        except Exception as error:
            self._failure = f"Cannot resume {trial.name}: {explain(error)}"
            return
        self._note(replace(trial, status=Status.IN_PROGRESS, objective=None, failure=None, ended_at=None))

    def _submit(self) -> None:
        """Submit the next trial. If that is refused, the tuning submits no more, and fails once the others end."""
        plan = self._plan
        # A number among the earlier ones is free only if its note was damaged, and its job is gone too.
        number = next(number for number in itertools.count() if number not in self._trials)
        name = trial_name(self._tuning.name, number + 1)
        values = self._sampler.ask(number)
        if plan.spec.encoded_hyperparameters:
            values = {key: as_text(value) for key, value in values.items()}
        origin = submission.Origin(
            code=self._tuning.paths.code,
            parent=self._tuning.id,
            request=plan.trial_request,
            warnings=plan.warnings,
            parallel_jobs=min(self._search.parallel, self._search.count),
            launcher=plan.launcher,
            image=self._image_of_earlier_trials() if plan.spec.image else None,
        )
        try:
            submission.submit(_trial_spec(plan.spec, name, values), SILENT, origin)
        except Exception as error:
            self._failure = f"Cannot submit {name}: {explain(error)}"
            return
        self._note(Trial(name, values, time.time()))

    def _image_of_earlier_trials(self) -> str | None:
        """The image, with its digest, of the first trial that has got it. Trials share it as they share their code."""
        jobs = (self._job(number) for number in sorted(self._trials))
        return next((job.facts.image for job in jobs if job and job.facts.image), None)

    def _look_at(self, number: int) -> None:
        """Note what has changed in a running trial. If it has finished, the sampler learns from it."""
        job = self._job(number)
        trial = refreshed(self._trials[number], job, self._search.objective, self._store)
        if trial.status.ended and not (job and was_cut_short(trial, job)):
            self._to_resume.discard(number)  # it was still stopping when the tuning was resumed, and finished after all
        is_finished = trial.status.ended and number not in self._to_resume
        if is_finished and trial.status is Status.STOPPED and not self._stop_request():
            trial = replace(trial, stopped_alone=True)
        if trial != self._trials[number]:
            self._note(trial)
        if is_finished:
            self._learn_from(trial)
            self._check_criteria()

    def _note(self, trial: Trial) -> None:
        self._trials[trial.index] = trial
        self._store.runs.set_step(self._tuning.id, trial.index, trial)

    def _learn_from(self, trial: Trial) -> None:
        self._sampler.tell(trial.index, trial.objective)
        if self._stopper.is_on:
            self._stopper.learn_from(trial, self._job(trial.index))

    def _check_criteria(self) -> None:
        if self._search.has_criteria and completion(self._finished(), self._search).reason:
            self._is_complete = True

    def _stop_alone(self, numbers: list[int]) -> None:
        """Stop trials for good: a resumed tuning does not go on with them."""
        for number in numbers:
            if not self._trials[number].stopped_alone:
                self._note(replace(self._trials[number], stopped_alone=True))
            self._stop_trial(number, StopRequest.GRACEFUL)

    def _stop_trial(self, number: int, request: StopRequest) -> None:
        job = self._job(number)
        if job:
            self._store.runs.request_stop(job.id, request)

    def _job(self, number: int) -> JobRecord | None:
        return job_of(self._trials[number].name, self._tuning.id, self._store, self._home)

    def _verdict(self) -> tuple[Phase, str | None]:
        """How the tuning ends, and why if it fails."""
        if self._store.runs.stop_request(self._tuning.id):
            return Phase.STOPPED, None
        if self._failure:
            return Phase.FAILED, self._failure
        if best_of(self._trials.values(), self._search):
            return Phase.COMPLETED, None
        causes = (f"{trial.name} failed: {trial.failure}" for trial in self._trials.values() if trial.failure)
        advice = next(causes, "Check the pattern of that metric")
        return Phase.FAILED, f'No trial gave a number for "{self._search.objective}". {advice}'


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

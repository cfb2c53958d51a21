"""The handle on a pipeline's execution, which is a managed run."""

import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

from trainshed.client.job import Job
from trainshed.client.parent_runs import ParentRun
from trainshed.core.errors import InputError
from trainshed.core.events import LogEntry
from trainshed.core.sagemaker import Kind
from trainshed.core.status import StopRequest, execution_word
from trainshed.pipelines import lifecycle
from trainshed.pipelines.definition import StepType
from trainshed.pipelines.overview import Overview
from trainshed.pipelines.state import StepState, StepStatus, plan_of
from trainshed.pipelines.step_logs import StepLogs
from trainshed.store.database import open_store

_POLL_S = 0.1


class Execution(ParentRun):
    """An execution of a pipeline. Get one from `trainshed.find`. Each answer is read anew, and so is current."""

    kind = Kind.EXECUTION
    _noun = "execution"

    @cached_property
    def arn(self) -> str:
        """By which the SageMaker API knows it."""
        with self._opened() as (record, store):
            return plan_of(record, store).arn

    @property
    def steps(self) -> list[StepState]:
        """The steps that have begun, each with its `name`, `status`, `failure` and `properties`."""
        with self._opened() as (_, store):
            return store.runs.steps(self.id, StepState)

    @property
    def failure(self) -> str | None:
        """Why the execution has failed, if it has."""
        return self.overview().cause

    def overview(self) -> Overview:
        """The execution as people are shown it, as of one moment."""
        with self._opened() as (record, store):
            return Overview(record, store, self._home)

    def describe(self) -> dict[str, Any]:
        """The execution and its steps in the shapes of SageMaker's answers, as `trainshed show --json` prints them."""
        return self.overview().as_json()

    def jobs(self) -> list[Job]:
        """The training jobs whose results it has, trials among them, also those of steps that it took from others."""
        with open_store(self._home) as store:
            runs = filter(None, (store.runs.find(*step.run) for step in self.steps if step.run))
            members = [member for run in runs for member in [run, *store.runs.child_records(run.id)]]
        return [Job(member.name, self._home) for member in members if member.kind is Kind.TRAINING]

    def require_best(self) -> Job:
        """The job with its model: that of the last training step to succeed, or a tuning step's best trial."""
        succeeded = [step for step in self.steps if step.status is StepStatus.SUCCEEDED]
        trainers = {step.name: name for step in succeeded if (name := _trainer_of(step))}
        ancestors = self.overview().definition.graph.ancestors
        last = [name for name in trainers if not any(name in ancestors[other] for other in trainers)]
        if len(last) != 1:
            which = f"Name one of {', '.join(trainers[name] for name in last)}" if last else "No step has trained one"
            raise InputError(f"{self.name} has {'several models' if last else 'no model'}. {which}.")
        with open_store(self._home) as store:
            return Job(store.jobs.get(trainers[last[0]]).name, self._home)

    def log_entries(
        self, *, follow: bool = False, host: str | None = None, rank: int | None = None
    ) -> Iterator[LogEntry]:
        """The steps' logs, piece by piece, with each step's name before its hosts. With `follow`, until the end."""
        logs = StepLogs(self._home, host, rank)
        while True:
            overview = self.overview()
            yield from logs.new_entries(overview)
            if overview.record.phase.status.ended or not follow:
                return
            time.sleep(_POLL_S)

    def stop(self, *, now: bool = False) -> None:
        """Ask the execution and its running steps to stop, as `Job.stop` does, and return at once. Safe to repeat."""
        with self._opened() as (record, store):
            store.runs.request_stop(self.id, StopRequest.NOW if now else StopRequest.GRACEFUL)
        lifecycle.wake(record, self._home)  # stopping needs no server

    def resume(self) -> Self:
        """Retry an execution that has failed or was stopped, and return at once. The API server carries that out."""
        with self._opened() as (record, store):
            lifecycle.reopen(record, store, self._home)
        return self

    def _is_live(self) -> bool:
        return not self.status.ended  # also with no runner, since the API server starts another

    def _status_word(self) -> str:
        return execution_word(self.status)


def _trainer_of(step: StepState) -> str | None:
    """The name of the job that has made a step's model, if the step trains one."""
    if step.type is StepType.TUNING:
        name: str | None = step.properties.get("BestTrainingJob", {}).get("TrainingJobName")
        return name
    return step.resource if step.type is StepType.TRAINING else None

"""A tuning and its trials in the shapes of SageMaker's API."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

import msgspec

from trainshed.client.description import finite
from trainshed.core.sagemaker import Kind, arn
from trainshed.core.status import Status
from trainshed.store.records import RunRecord
from trainshed.system.paths import RunPaths
from trainshed.tuning.completion import completion
from trainshed.tuning.search import Search, as_text
from trainshed.tuning.state import Plan, State
from trainshed.tuning.trials import Trial

NAME = "HyperParameterTuningJobName"
OBJECTIVE = "FinalHyperParameterTuningJobObjectiveMetric"

_TIMES = (
    "CreationTime",
    "LastModifiedTime",
    "HyperParameterTuningEndTime",
    "TrainingStartTime",
    "TrainingEndTime",
    "ConvergenceDetectedTime",
)
_PARTS = ("BestTrainingJob", "OverallBestTrainingJob", "TuningJobCompletionDetails")


def describe(run: RunRecord, plan: Plan, state: State, paths: RunPaths) -> dict[str, Any]:
    """What DescribeHyperParameterTuningJob gives, as plain JSON values, with our own fields under `Trainshed`."""
    search = plan.search
    described = as_plain_json(summarise(run.name, run.created_at, search, state) | details(plan, state))
    config = {key: described.pop(key) for key in ("Strategy", "ResourceLimits")}
    config["HyperParameterTuningJobObjective"] = {"Type": search.goal.title(), "MetricName": search.objective}
    ours = {
        "Search": finite(msgspec.to_builtins(search)),
        "Spec": finite(msgspec.to_builtins(plan.spec)),
        "Folder": str(paths.folder),
        "Trials": [as_plain_json(summarise_trial(trial, run.name, search)) for trial in state.trials],
    }
    return described | {"HyperParameterTuningJobConfig": config, "Trainshed": ours}


def summarise(name: str, created_at: float, search: Search, state: State) -> dict[str, Any]:
    """The fields of a tuning that both List and Describe give. Times are in seconds, and None means no value."""
    best = state.best(search)
    statuses = Counter(trial.status if trial.status.ended else Status.IN_PROGRESS for trial in state.trials)
    objectives = Counter(map(_objective_status, state.trials))
    return {
        NAME: name,
        "HyperParameterTuningJobArn": arn(Kind.TUNING, name),
        "HyperParameterTuningJobStatus": state.status.value,
        "Strategy": search.strategy.title(),
        "ResourceLimits": {"MaxNumberOfTrainingJobs": search.count, "MaxParallelTrainingJobs": search.parallel},
        "CreationTime": created_at,
        "LastModifiedTime": state.ended_at or max([created_at, *(trial.created_at for trial in state.trials)]),
        "HyperParameterTuningEndTime": state.ended_at,
        "FailureReason": state.failure,
        "TrainingJobStatusCounters": {
            "Completed": statuses[Status.COMPLETED],
            "InProgress": statuses[Status.IN_PROGRESS],
            "Stopped": statuses[Status.STOPPED],
            "RetryableError": 0,
            "NonRetryableError": statuses[Status.FAILED],
        },
        "ObjectiveStatusCounters": {status: objectives[status] for status in ("Succeeded", "Pending", "Failed")},
        "BestTrainingJob": summarise_trial(best, name, search) if best else None,
    }


def details(plan: Plan, state: State) -> dict[str, Any]:
    """The fields that only Describe gives: those of a warm start, and of completion criteria."""
    found: dict[str, Any] = {}
    best = plan.overall_best(state)
    if best:
        found["OverallBestTrainingJob"] = summarise_trial(best, best.tuning, plan.search)
    if plan.search.has_criteria:
        standing = completion(state.trials, plan.search)
        found["TuningJobCompletionDetails"] = {
            "NumberOfTrainingJobsObjectiveNotImproving": standing.not_improving,
            "ConvergenceDetectedTime": standing.converged_at,
        }
    return found


def summarise_damaged(name: str, created_at: float, reason: str) -> dict[str, Any]:
    """As `summarise`, for a tuning whose plan cannot be read."""
    return {
        NAME: name,
        "HyperParameterTuningJobArn": arn(Kind.TUNING, name),
        "HyperParameterTuningJobStatus": Status.FAILED.value,
        "CreationTime": created_at,
        "FailureReason": reason,
        "TrainingJobStatusCounters": {},
        "ObjectiveStatusCounters": {},
    }


def summarise_trial(trial: Trial, tuning: str, search: Search) -> dict[str, Any]:
    """The trial's entry in ListTrainingJobsForHyperParameterTuningJob."""
    objective = {"Type": search.goal.title(), "MetricName": search.objective, "Value": trial.objective}
    return {
        "TrainingJobName": trial.name,
        "TrainingJobArn": arn(Kind.TRAINING, trial.name),
        "TuningJobName": tuning,
        "CreationTime": trial.created_at,
        "TrainingStartTime": trial.started_at,
        "TrainingEndTime": trial.ended_at,
        "TrainingJobStatus": trial.status.value,
        "TunedHyperParameters": {name: as_text(value) for name, value in trial.values.items()},
        "FailureReason": trial.failure,
        "ObjectiveStatus": _objective_status(trial),
        OBJECTIVE: None if trial.objective is None else objective,
    }


def as_plain_json(summary: dict[str, Any]) -> dict[str, Any]:
    """A summary as the commands print it: with times as text, and without the keys that have no value."""
    plain = {key: value for key, value in summary.items() if value is not None}
    for key in plain.keys() & _TIMES:
        plain[key] = time_text(plain[key])
    for key in plain.keys() & _PARTS:
        plain[key] = as_plain_json(plain[key])
    return plain


def time_text(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def _objective_status(trial: Trial) -> str:
    if not trial.status.ended:
        return "Pending"
    return "Failed" if trial.objective is None else "Succeeded"

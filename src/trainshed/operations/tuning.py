"""SageMaker's operations on tuning jobs."""

import json
from collections import Counter

from trainshed.core.reporter import SILENT
from trainshed.core.sagemaker import Kind, arn
from trainshed.core.spec import JobSpec
from trainshed.core.status import Status
from trainshed.operations import list_pages, translation, tuning_translation
from trainshed.operations.context import Context
from trainshed.operations.refusals import ApiError, Document, allow_only, invalid
from trainshed.operations.runs import check_is_new, request_of
from trainshed.operations.tuning_translation import CONFIG
from trainshed.tuning import tunings
from trainshed.tuning.search import Search, parse_search
from trainshed.tuning.trials import Trial
from trainshed.tuning.tunings import DamagedTuningError, Tuning

_NAME = "HyperParameterTuningJobName"
_OBJECTIVE = "FinalHyperParameterTuningJobObjectiveMetric"


def create_hyper_parameter_tuning_job(context: Context, request: Document) -> Document:
    allow_only(request, [_NAME, CONFIG, "TrainingJobDefinition", "Tags"])
    name = request[_NAME]
    check_is_new(context, Kind.TUNING, name, "Tuning job")
    if "TrainingJobDefinition" not in request:
        raise invalid("TrainingJobDefinition is required.")
    table = tuning_translation.search_table(request[CONFIG])
    tuning_translation.complete(request["TrainingJobDefinition"], table["objective"])
    trial_request = tuning_translation.trial_request(request)
    own_arn = arn(Kind.TUNING, name)

    def start(spec: JobSpec, warnings: list[str]) -> None:
        plan = tunings.Plan(spec, parse_search(table, spec), trial_request | {"TuningJobArn": own_arn}, warnings)
        tunings.start(plan, SILENT, request)

    translation.with_spec(trial_request, start)
    return {"HyperParameterTuningJobArn": own_arn}


def describe_hyper_parameter_tuning_job(context: Context, request: Document) -> Document:
    tuning = tuning_named(context, request[_NAME])
    summary = _summary(tuning)
    # One that `trainshed tune` has started has no request to give its configuration.
    config = {key: summary[key] for key in ("Strategy", "ResourceLimits") if key in summary}
    return {CONFIG: config} | request_of(context, tuning.id, tuning.name) | summary


def list_hyper_parameter_tuning_jobs(context: Context, request: Document) -> Document:
    summaries = [_summary(tuning) for tuning in tunings.every(context.home)]
    return list_pages.page(request, summaries, "HyperParameterTuningJob", "HyperParameterTuningJobSummaries")


def list_training_jobs_for_hyper_parameter_tuning_job(context: Context, request: Document) -> Document:
    tuning = tuning_named(context, request.pop(_NAME))
    search = tuning.plan.search
    summaries = [_trial_summary(trial, tuning.name, search) for trial in tuning.state.trials]
    if request.get("SortBy") == "FinalObjectiveMetricValue":
        summaries = [summary for summary in summaries if summary[_OBJECTIVE]]
    return list_pages.page(request, summaries, "TrainingJob", "TrainingJobSummaries")


def stop_hyper_parameter_tuning_job(context: Context, request: Document) -> Document:
    tuning = tuning_named(context, request[_NAME])
    status = tuning.state.status
    if status.ended:
        raise invalid(f"The request was rejected because the tuning job is in status {status}.")
    tuning.stop()
    return {}


def tuning_named(context: Context, name: str) -> Tuning:
    """Raises SageMaker's error if there is none."""
    record = context.store.runs.find(Kind.TUNING, name)
    if record is None:
        raise ApiError("ResourceNotFound", f'Could not find tuning job "{name}".')
    return Tuning(record, context.home)


def _summary(tuning: Tuning) -> Document:
    """The fields of a tuning that both List and Describe give."""
    try:
        plan = tuning.plan
    except DamagedTuningError as error:
        return _damaged_summary(tuning, str(error))
    state = tuning.state
    search = plan.search
    best = state.best(search)
    statuses = Counter(trial.status if trial.status.ended else Status.IN_PROGRESS for trial in state.trials)
    objectives = Counter(map(_objective_status, state.trials))
    limits = {"MaxNumberOfTrainingJobs": search.count, "MaxParallelTrainingJobs": search.parallel}
    return {
        "Strategy": search.strategy.title(),
        "ResourceLimits": limits,
        _NAME: tuning.name,
        "HyperParameterTuningJobArn": arn(Kind.TUNING, tuning.name),
        "HyperParameterTuningJobStatus": state.status,
        "CreationTime": tuning.created_at,
        "LastModifiedTime": state.ended_at or max([tuning.created_at, *(trial.created_at for trial in state.trials)]),
        "HyperParameterTuningEndTime": state.ended_at,
        "FailureReason": state.failure,
        "TrainingJobStatusCounters": {
            **{status.value: statuses[status] for status in Status},
            "RetryableError": 0,
            "NonRetryableError": statuses[Status.FAILED],
        },
        "ObjectiveStatusCounters": {status: objectives[status] for status in ("Succeeded", "Pending", "Failed")},
        "BestTrainingJob": best and _trial_summary(best, tuning.name, search),
    }


def _damaged_summary(tuning: Tuning, reason: str) -> Document:
    return {
        _NAME: tuning.name,
        "HyperParameterTuningJobArn": arn(Kind.TUNING, tuning.name),
        "HyperParameterTuningJobStatus": Status.FAILED,
        "CreationTime": tuning.created_at,
        "FailureReason": reason,
        "TrainingJobStatusCounters": {},
        "ObjectiveStatusCounters": {},
    }


def _objective_status(trial: Trial) -> str:
    if not trial.status.ended:
        return "Pending"
    return "Failed" if trial.objective is None else "Succeeded"


def _trial_summary(trial: Trial, tuning: str, search: Search) -> Document:
    objective = {"Type": search.goal.title(), "MetricName": search.objective, "Value": trial.objective}
    return {
        "TrainingJobName": trial.name,
        "TrainingJobArn": arn(Kind.TRAINING, trial.name),
        "TuningJobName": tuning,
        "CreationTime": trial.created_at,
        "TrainingStartTime": trial.started_at,
        "TrainingEndTime": trial.ended_at,
        "TrainingJobStatus": trial.status,
        "TunedHyperParameters": {name: v if isinstance(v, str) else json.dumps(v) for name, v in trial.values.items()},
        "FailureReason": trial.failure,
        "ObjectiveStatus": _objective_status(trial),
        _OBJECTIVE: None if trial.objective is None else objective,
    }

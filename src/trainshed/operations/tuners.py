"""SageMaker's operations on tuning jobs."""

import json
import re
import time
from collections import Counter
from typing import Any

from trainshed.core import contract
from trainshed.core.spec import JobSpec
from trainshed.core.status import Status
from trainshed.operations import documents, list_pages, translation
from trainshed.operations.refusals import ApiError, Document, allow_only, invalid, unsupported
from trainshed.tuning import tunings
from trainshed.tuning.search import Search, parse_search
from trainshed.tuning.trials import Trial
from trainshed.tuning.tunings import DamagedTuningError, Tuning

_KIND = "hyper-parameter-tuning-job"
_NAME = "HyperParameterTuningJobName"
_CONFIG = "HyperParameterTuningJobConfig"
_SETTINGS = (
    "Strategy HyperParameterTuningJobObjective ResourceLimits ParameterRanges TrainingJobEarlyStoppingType RandomSeed"
)
_SCALES = {"Auto": "auto", "Linear": "linear", "Logarithmic": "log", "ReverseLogarithmic": "reverse_log"}
_OBJECTIVE = "FinalHyperParameterTuningJobObjectiveMetric"


class Tuners:
    def create_hyper_parameter_tuning_job(self, request: Document) -> Document:
        allow_only(request, [_NAME, _CONFIG, "TrainingJobDefinition", "Tags"])
        if tunings.find(name := request[_NAME]):
            raise ApiError("ResourceInUse", f"Tuning job names must be unique, and {name} already exists.")
        if "TrainingJobDefinition" not in request:
            raise invalid("TrainingJobDefinition is required.")
        table, arn = _search_table(request[_CONFIG]), contract.arn(_KIND, name)
        _add_objective(request["TrainingJobDefinition"], table["objective"])
        job = dict(request["TrainingJobDefinition"], TrainingJobName=name, Tags=request.get("Tags", []))
        job.pop("DefinitionName", None)
        if resources := dict(job.pop("HyperParameterTuningResourceConfig", {})):  # instance types by preference
            resources.pop("AllocationStrategy", None)
            job["ResourceConfig"] = resources | resources.pop("InstanceConfigs", [{}])[0]
            request["TrainingJobDefinition"]["ResourceConfig"] = job["ResourceConfig"]  # the SDK's `attach` needs it
        job["HyperParameters"] = job.pop("StaticHyperParameters")

        def start(spec: JobSpec, warnings: list[str]) -> None:
            plan = tunings.Plan(spec, parse_search(table, spec), time.time(), job | {"TuningJobArn": arn}, warnings)
            tunings.start(plan, lambda _: None, request)

        translation.with_spec(job, start)
        return {"HyperParameterTuningJobArn": arn}

    def describe_hyper_parameter_tuning_job(self, request: Document) -> Document:
        tuning = tuning_named(request[_NAME])
        summary = _summary(tuning)
        # The request of one that `trainshed tune` has started is not there to give its configuration.
        general = {key: summary[key] for key in ("Strategy", "ResourceLimits") if key in summary}
        return {_CONFIG: general} | documents.read_request(tuning.request) | summary

    def list_hyper_parameter_tuning_jobs(self, request: Document) -> Document:
        summaries = map(_summary, tunings.every())
        return list_pages.page(request, summaries, "HyperParameterTuningJob", "HyperParameterTuningJobSummaries")

    def list_training_jobs_for_hyper_parameter_tuning_job(self, request: Document) -> Document:
        tuning = tuning_named(request.pop(_NAME))
        search = tuning.plan.search
        summaries = [_trial_summary(trial, tuning.name, search) for trial in tuning.state.trials]
        if request.get("SortBy") == "FinalObjectiveMetricValue":
            summaries = [summary for summary in summaries if summary[_OBJECTIVE]]
        return list_pages.page(request, summaries, "TrainingJob", "TrainingJobSummaries")

    def stop_hyper_parameter_tuning_job(self, request: Document) -> Document:
        tuning = tuning_named(request[_NAME])
        if (status := tuning.state.status).ended:
            raise invalid(f"The request was rejected because the tuning job is in status {status}.")
        tuning.stop()
        return {}


def tuning_named(name: str) -> Tuning:
    if not (tuning := tunings.find(name)):
        raise ApiError("ResourceNotFound", f'Could not find tuning job "{name}".')
    return tuning


def _add_objective(definition: Document, objective: str) -> None:
    """As SageMaker does. Its XGBoost image has metrics of its own, and takes no definitions."""
    definition.setdefault("StaticHyperParameters", {})["_tuning_objective_metric"] = objective
    algorithm, own = definition["AlgorithmSpecification"], re.fullmatch(r"(train|validation):([\w@.-]+)", objective)
    if own and "sagemaker-xgboost" in algorithm.get("TrainingImage", "") and not algorithm.get("MetricDefinitions"):
        pattern = rf"\[\d+\].*\t{own[1]}-{re.escape(own[2])}:(\S+)"
        algorithm["MetricDefinitions"] = [{"Name": objective, "Regex": pattern}]


def _search_table(config: Document) -> dict[str, Any]:
    allow_only(config, _SETTINGS.split(), f"{_CONFIG}.")
    if config["Strategy"] not in ("Bayesian", "Random", "Grid"):
        raise unsupported(f"The Strategy {config['Strategy']}", "Bayesian, Random and Grid are.")
    if not (objective := config.get("HyperParameterTuningJobObjective")):
        raise invalid(f"{_CONFIG}.HyperParameterTuningJobObjective is required.")
    limits = config["ResourceLimits"]
    return {
        "objective": objective["MetricName"],
        "goal": objective["Type"],
        "ranges": _ranges(config.get("ParameterRanges", {})),
        "strategy": config["Strategy"],
        "trials": limits.get("MaxNumberOfTrainingJobs"),
        "parallel": limits["MaxParallelTrainingJobs"],
        "max_run": limits.get("MaxRuntimeInSeconds"),
        "seed": config.get("RandomSeed"),
        "early_stopping": config.get("TrainingJobEarlyStoppingType") == "Auto",
    }


def _ranges(given: Document) -> dict[str, Any]:
    numbers = {"IntegerParameterRanges": int, "ContinuousParameterRanges": float}
    allow_only(given, [*numbers, "CategoricalParameterRanges"], "ParameterRanges.")
    for name, count in Counter(each["Name"] for listed in given.values() for each in listed).items():
        if count > 1:
            raise invalid(f"ParameterRanges has {count} ranges named {name!r}.")
    ranges = {each["Name"]: each["Values"] for each in given.get("CategoricalParameterRanges", [])}
    for field, number in numbers.items():
        for each in given.get(field, []):
            try:
                ends = {"min": number(each["MinValue"]), "max": number(each["MaxValue"])}
            except ValueError:
                raise invalid(f'The ends of the range of "{each["Name"]}" do not suit {field}.') from None
            ranges[each["Name"]] = ends | {"scale": _SCALES[each.get("ScalingType", "Auto")]}
    return ranges


def _summary(tuning: Tuning) -> Document:
    try:
        plan = tuning.plan
    except DamagedTuningError as error:
        return _damaged_summary(tuning, str(error))
    state = tuning.state
    search, best = plan.search, state.best(plan.search)
    statuses = Counter(trial.status if trial.status.ended else Status.IN_PROGRESS for trial in state.trials)
    objectives = Counter(map(_objective_status, state.trials))
    limits = {"MaxNumberOfTrainingJobs": search.count, "MaxParallelTrainingJobs": search.parallel}
    return {
        "Strategy": search.strategy.title(),
        "ResourceLimits": limits,
        _NAME: tuning.name,
        "HyperParameterTuningJobArn": contract.arn(_KIND, tuning.name),
        "HyperParameterTuningJobStatus": state.status,
        "CreationTime": plan.created_at,
        "LastModifiedTime": state.ended_at or max([plan.created_at, *(trial.created_at for trial in state.trials)]),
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
        "HyperParameterTuningJobArn": contract.arn(_KIND, tuning.name),
        "HyperParameterTuningJobStatus": Status.FAILED,
        "CreationTime": tuning.changed_at,
        "FailureReason": reason,
        "TrainingJobStatusCounters": {},
        "ObjectiveStatusCounters": {},
    }


def _objective_status(trial: Trial) -> str:
    return "Pending" if not trial.status.ended else "Failed" if trial.objective is None else "Succeeded"


def _trial_summary(trial: Trial, tuning: str, search: Search) -> Document:
    objective = {"Type": search.goal.title(), "MetricName": search.objective, "Value": trial.objective}
    return {
        "TrainingJobName": trial.name,
        "TrainingJobArn": contract.arn(contract.Kind.TRAINING, trial.name),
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

"""From a CreateHyperParameterTuningJob request to a search, and to the request that its trials share."""

from collections import Counter
from typing import Any

from trainshed.core import xgboost_image
from trainshed.operations.refusals import Document, allow_only, invalid, unsupported

CONFIG = "HyperParameterTuningJobConfig"

_SETTINGS = """
    Strategy StrategyConfig HyperParameterTuningJobObjective ResourceLimits ParameterRanges TrainingJobEarlyStoppingType
    TuningJobCompletionCriteria RandomSeed
"""
_OF_A_DEFINITION = {"TuningObjective": "HyperParameterTuningJobObjective", "HyperParameterRanges": "ParameterRanges"}
_SCALES = {"Auto": "auto", "Linear": "linear", "Logarithmic": "log", "ReverseLogarithmic": "reverse_log"}


def with_one_definition(request: Document) -> Document:
    """The request in its usual form, if it has a list of one definition with its own objective and ranges."""
    listed = request.get("TrainingJobDefinitions", [])
    if len(listed) > 1:
        raise unsupported("More than one of TrainingJobDefinitions", "Start a tuning job for each.")
    if bool(listed) == ("TrainingJobDefinition" in request):
        raise invalid("TrainingJobDefinition or TrainingJobDefinitions is required, and not both.")
    definition = listed[0] if listed else request["TrainingJobDefinition"]
    config = dict(request[CONFIG])
    for field, in_config in _OF_A_DEFINITION.items():
        if definition.get(field) and config.get(in_config):
            raise invalid(f"Give {CONFIG}.{in_config} or the definition's {field}, and not both.")
        if definition.get(field):
            config[in_config] = definition[field]
    return request | {CONFIG: config, "TrainingJobDefinition": definition}


def complete(definition: Document, objective: str) -> None:
    """Add to a TrainingJobDefinition what SageMaker adds, and what the SDK's `attach` needs to find there."""
    definition.setdefault("StaticHyperParameters", {})["_tuning_objective_metric"] = objective
    _define_xgboosts_metric(definition["AlgorithmSpecification"], objective)
    resources = dict(definition.get("HyperParameterTuningResourceConfig", {}))
    if resources:
        resources.pop("AllocationStrategy", None)
        preferred = resources.pop("InstanceConfigs", [{}])[0]
        definition["ResourceConfig"] = resources | preferred


def trial_request(request: Document) -> Document:
    """The CreateTrainingJob request that each trial starts from, given a tuning's with a completed definition."""
    trial = dict(request["TrainingJobDefinition"])
    for field in ("DefinitionName", "HyperParameterTuningResourceConfig", *_OF_A_DEFINITION):
        trial.pop(field, None)
    trial["HyperParameters"] = trial.pop("StaticHyperParameters")
    return trial | {"TrainingJobName": request["HyperParameterTuningJobName"], "Tags": request.get("Tags", [])}


def _define_xgboosts_metric(algorithm: Document, objective: str) -> None:
    """Add a pattern for the objective if it is one of the XGBoost image's own metrics, which need none on SageMaker."""
    is_own = objective.startswith(("train:", "validation:")) and xgboost_image.tag_of(
        algorithm.get("TrainingImage", "")
    )
    if is_own and not algorithm.get("MetricDefinitions"):
        algorithm["MetricDefinitions"] = [{"Name": objective, "Regex": xgboost_image.pattern_of(objective)}]


def search_table(config: Document) -> dict[str, Any]:
    """The [tuning] table of a job file that says what a HyperParameterTuningJobConfig does."""
    allow_only(config, _SETTINGS.split(), f"{CONFIG}.")
    objective = config.get("HyperParameterTuningJobObjective")
    if not objective:
        raise invalid(f"{CONFIG}.HyperParameterTuningJobObjective is required.")
    limits = config["ResourceLimits"]
    hyperband = config.get("StrategyConfig", {}).get("HyperbandStrategyConfig", {})
    criteria = config.get("TuningJobCompletionCriteria", {})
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
        "min_resource": hyperband.get("MinResource"),
        "max_resource": hyperband.get("MaxResource"),
        "target": criteria.get("TargetObjectiveMetricValue"),
        "patience": criteria.get("BestObjectiveNotImproving", {}).get("MaxNumberOfTrainingJobsNotImproving"),
        "until_converged": criteria.get("ConvergenceDetected", {}).get("CompleteOnConvergence") == "Enabled",
    }


def warm_start_keys(request: Document) -> dict[str, Any]:
    """The keys of a [tuning] table that say what a request's WarmStartConfig does."""
    config = request.get("WarmStartConfig")
    if not config:
        return {}
    names = [parent.get("HyperParameterTuningJobName") for parent in config["ParentHyperParameterTuningJobs"]]
    if not all(names):
        raise invalid("Each of WarmStartConfig.ParentHyperParameterTuningJobs needs a HyperParameterTuningJobName.")
    return {"warm_start": names, "transfer_learning": config["WarmStartType"] == "TransferLearning"}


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

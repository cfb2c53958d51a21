"""From a CreateTrainingJob request to a job's spec. What would change the result and cannot be done is refused."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from trainshed.core import local_paths
from trainshed.core.sagemaker import OPT_ML
from trainshed.core.spec import JobSpec
from trainshed.core.spec_parser import merge
from trainshed.core.text import some_of
from trainshed.operations import images, launch_settings, launching, own_images, protection, repacking, xgboost_requests
from trainshed.operations.channel_translation import channel_table
from trainshed.operations.launching import Site
from trainshed.operations.refusals import Document, allow_only, invalid, unsupported
from trainshed.operations.remote_functions import translation as functions
from trainshed.operations.remote_functions.call import is_function

T = TypeVar("T")

_CARRIED_OUT = """
    TrainingJobName HyperParameters AlgorithmSpecification InputDataConfig OutputDataConfig ResourceConfig
    StoppingCondition EnableNetworkIsolation CheckpointConfig ProfilerConfig Environment Tags VpcConfig
    TensorBoardOutputConfig LocalCode EnableInterContainerTrafficEncryption MlflowConfig
"""
# Nothing interrupts a job here but `trainshed interrupt`, and a lost host is tried again in any case.
_ONLY_KEPT = """
    RoleArn EnableManagedSpotTraining RetryStrategy DebugHookConfig
    DebugRuleConfigurations ProfilerRuleConfigurations ExperimentConfig RemoteDebugConfig InfraCheckConfig
    SessionChainingConfig DetailedObservabilityConfig
"""
_ALGORITHM = """
    TrainingImage TrainingInputMode MetricDefinitions EnableSageMakerMetricsTimeSeries ContainerEntrypoint
    ContainerArguments TrainingImageConfig
"""
_RESOURCES = """
    InstanceType InstanceCount InstanceGroups VolumeSizeInGB VolumeKmsKeyId KeepAlivePeriodInSeconds TrainingPlanArn
    InstancePlacementConfig InstancePreferences
"""


def with_spec(
    request: Document,
    action: Callable[[JobSpec, list[str]], T],
    *,
    stays_here: bool = False,
    variables: dict[str, str] | None = None,
) -> T:
    """Call `action` with the spec and the warnings for its log; again, if the image's version cannot be had.

    With `stays_here`, the job runs on this machine even if settings.toml names a cluster. It gets `variables` too,
    but for those that its request sets.
    """
    allow_only(request, (_CARRIED_OUT + _ONLY_KEPT).split())
    algorithm = request.get("AlgorithmSpecification", {})
    allow_only(algorithm, _ALGORITHM.split(), "AlgorithmSpecification.")
    if "TrainingImage" not in algorithm:
        raise invalid("AlgorithmSpecification.TrainingImage is required.")
    xgboost_requests.define_metrics(request)
    values = _values(request)
    values["environment"] = (variables or {}) | values["environment"]
    values["source_dir"] = launching.no_code()  # until the launch settings name some
    site = launching.site_of(values, lambda hosts: protection.of_job(request, hosts), stays_here=stays_here)
    is_own_image = _runs_in_own_image(request)
    # An image can be given a folder at any path, and a node speaks for itself.
    if not is_own_image and not site.is_on_cluster:
        _check_can_be_given(values["checkpoints_path"], "CheckpointConfig")
        _check_can_be_given(values["tensorboard_path"], "TensorBoardOutputConfig")

    def warn_and_act(spec: JobSpec, warnings: list[str]) -> T:
        return action(spec, [*warnings, *_debugger_warnings(request)])

    values = merge(values, {"environment": repacking.mark(values)})
    if is_own_image:
        return _in_own_image(request, values, site, warn_and_act)
    if is_function(request):
        return functions.with_spec(request, values, site, warn_and_act)
    return _in_environment(request, values, site, warn_and_act)


def _runs_in_own_image(request: Document) -> bool:
    if is_function(request):
        return functions.runs_in_own_image(request)
    return images.own_reference(request["AlgorithmSpecification"]["TrainingImage"]) is not None


def _in_own_image(request: Document, values: Document, site: Site, action: Callable[[JobSpec, list[str]], T]) -> T:
    """As `with_spec`, for a job whose image is used as it is."""
    if values.get("profile_steps"):
        raise unsupported("ProfilerConfig's DetailedProfilingConfig with an image of your own")
    image = request["AlgorithmSpecification"]["TrainingImage"]
    if is_function(request):
        values = merge(values, {"environment": functions.AS_ROOT})
    launch = own_images.launch_of(request, merge(values, site.keys))
    return launching.with_image(image, merge(values, launch.keys), site, action, launch.warnings)


def _in_environment(request: Document, values: Document, site: Site, action: Callable[[JobSpec, list[str]], T]) -> T:
    """As `with_spec`, for a job in the environment that stands in for its image."""
    image = request["AlgorithmSpecification"]["TrainingImage"]
    launch = launch_settings.of(request, merge(values, site.keys))
    values = merge(values, launch.keys)
    repacks = repacking.is_marked(values)
    if repacks and not site.is_on_cluster:
        launching.require_opt_ml("The step that repacks a model")
    if repacks and not images.is_mapped(image):
        return launching.with_keys(repacking.ENVIRONMENT, values, site, action, launch.warnings)
    return launching.with_image(image, values, site, action, launch.warnings)


def _debugger_warnings(request: Document) -> list[str]:
    """A warning of Debugger's rules, which on SageMaker may stop a job. The SDK adds its hook to every request."""
    rules = [rule["RuleConfigurationName"] for rule in request.get("DebugRuleConfigurations", [])]
    return [f"Debugger's rules are not evaluated, and take no action: {some_of(rules)}"] if rules else []


def _values(request: Document) -> dict[str, Any]:
    """The keys of a job file that follow from the request's own fields, without its image and its launch settings."""
    algorithm = request["AlgorithmSpecification"]
    output = request["OutputDataConfig"]
    checkpoints = request.get("CheckpointConfig", {})
    tensorboard = request.get("TensorBoardOutputConfig", {})
    limits = request.get("StoppingCondition", {})
    max_run = limits.get("MaxRuntimeInSeconds", launching.DEFAULT_MAX_RUN_S)
    if limits.get("MaxWaitTimeInSeconds", max_run) < max_run:
        raise invalid("StoppingCondition.MaxWaitTimeInSeconds must be at least MaxRuntimeInSeconds.")
    mode = algorithm["TrainingInputMode"]
    listed = request.get("InputDataConfig", [])
    channels = {channel["ChannelName"]: channel_table(channel, mode) for channel in listed}
    if len(channels) < len(listed):
        raise invalid("InputDataConfig has two channels of one name.")
    return {
        "name": request["TrainingJobName"],
        "hyperparameters": request.get("HyperParameters", {}),
        "encoded_hyperparameters": True,
        "environment": request.get("Environment", {}),
        "metrics": _metrics(algorithm.get("MetricDefinitions", [])),
        "channels": channels,
        "output": output["S3OutputPath"],
        "compress_output": output.get("CompressionType") != "NONE",
        "checkpoints": checkpoints.get("S3Uri"),
        "checkpoints_path": _local_path(checkpoints, "CheckpointConfig"),
        "tensorboard_output": tensorboard.get("S3OutputPath"),
        "tensorboard_path": _local_path(tensorboard, "TensorBoardOutputConfig"),
        "max_run": max_run,
        "network": "private" if request.get("EnableNetworkIsolation") else "shared",
        **_hosts(request.get("ResourceConfig", {})),
        **_profile(request.get("ProfilerConfig", {})),
    }


def _local_path(config: Document, field: str) -> str | None:
    """The LocalPath of a config, if it names one. Raises if no job may have it."""
    path: str | None = config.get("LocalPath")
    if not path:
        return None
    problem = local_paths.fault(path, is_checkpoints=field == "CheckpointConfig")
    if problem:
        raise invalid(f"{field}.LocalPath {problem}.")
    return path


def _check_can_be_given(path: str | None, field: str) -> None:
    """Refuse a LocalPath outside /opt/ml on a machine that has only plain paths."""
    if path and local_paths.below(local_paths.normal(path), OPT_ML) is None:
        launching.require_opt_ml(f"A {field}.LocalPath outside {OPT_ML}")


def _metrics(definitions: list[Document]) -> dict[str, str]:
    metrics: dict[str, str] = {}
    for definition in definitions:
        name, pattern = definition["Name"], _pattern(definition["Regex"])
        if metrics.setdefault(name, pattern) != pattern:
            raise invalid(f"MetricDefinitions has two patterns named {name!r}. Rename one.")
    return metrics


def _pattern(regex: str) -> str:
    """A metric's pattern that matches a tab wherever it has #011, which is how SageMaker's logs write one."""
    return regex.replace("#011", r"(?:#011|\t)")


def _hosts(resources: Document) -> dict[str, Any]:
    allow_only(resources, _RESOURCES.split(), "ResourceConfig.")
    group, *others = resources.get("InstanceGroups") or [resources]
    if others:
        raise unsupported("More than one of ResourceConfig.InstanceGroups")
    preferred = resources.get("InstancePreferences") or [{}]
    group = group | preferred[0]  # there is always room for the first choice
    return {
        "hosts": group.get("InstanceCount", 1),
        "instance_type": group.get("InstanceType", "local"),
        "keep_alive": resources.get("KeepAlivePeriodInSeconds"),
    }


def _profile(config: Document) -> dict[str, Any]:
    """The keys `profile` and `profile_steps`, from a ProfilerConfig."""
    if config.get("DisableProfiler"):
        return {"profile": False}
    detailed = config.get("ProfilingParameters", {}).get("DetailedProfilingConfig", "")  # not quite JSON
    numbers = {name: int(number) for name, number in re.findall(r'"(StartStep|NumSteps)": *([0-9]{1,9})', detailed)}
    if "StartStep" not in numbers:
        return {}
    first = numbers["StartStep"]
    return {"profile_steps": [first, max(2, first, first + numbers.get("NumSteps", 1) - 1)]}

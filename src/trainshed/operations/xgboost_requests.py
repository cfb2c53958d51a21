"""What SageMaker adds to a request that names its XGBoost image."""

from typing import Any

from trainshed.client import builtin_xgboost
from trainshed.core import xgboost_image
from trainshed.operations.refusals import Document


def define_metrics(request: Document) -> None:
    """Add the image's own metrics to a CreateTrainingJob request, where Describe shows them. The request's win."""
    algorithm = request["AlgorithmSpecification"]
    if xgboost_image.tag_of(algorithm["TrainingImage"]) is None:
        return
    given = algorithm.get("MetricDefinitions", [])
    taken = {definition["Name"] for definition in given}
    own = xgboost_image.metrics(request.get("HyperParameters", {}))
    added = [{"Name": name, "Regex": pattern} for name, pattern in own.items() if name not in taken]
    request["AlgorithmSpecification"] = algorithm | {"MetricDefinitions": [*given, *added]}


def algorithm_keys(image: str, job: dict[str, Any]) -> dict[str, Any] | None:
    """The keys of a job that runs the image with no script. None unless it is XGBoost's."""
    tag = xgboost_image.tag_of(image)
    if tag is None:
        return None
    return builtin_xgboost.keys(tag, job["channels"].get("train", {}).get("content_type"))


def serving_variables(container: Document) -> dict[str, str]:
    """A container's variables. If it is XGBoost's image with no script, one of them says to answer as that does."""
    variables: dict[str, str] = container.get("Environment", {})
    tag = xgboost_image.tag_of(container["Image"])
    if tag is None or variables.get("SAGEMAKER_PROGRAM"):
        return variables
    return variables | {xgboost_image.TAG_VARIABLE: tag}

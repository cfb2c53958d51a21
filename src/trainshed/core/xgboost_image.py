"""What SageMaker knows of its XGBoost images without running them: their tags, and the metrics that they define."""

import re
from collections.abc import Mapping
from typing import Any

# Set for the built-in algorithm, in training and in serving. It holds the image's tag, since behaviour differs by it.
TAG_VARIABLE = "TRAINSHED_XGBOOST_IMAGE"
FIRST_IMAGE_TAG = "1"  # of `xgboost:1`, also called `xgboost:latest`, which came before `sagemaker-xgboost`
AUTOMATIC_TAG = "auto"  # the newest image that holds the installed XGBoost

METRIC_NAMES = """
    accuracy aft-nloglik auc aucpr balanced_accuracy cox-nloglik error f1 f1_binary f1_macro gamma-deviance
    gamma-nloglik interval-regression-accuracy logloss mae map mape merror mlogloss mphe mse ndcg poisson-nloglik
    precision precision_macro precision_micro r2 recall recall_macro recall_micro rmse rmsle tweedie-nloglik
"""
_CHANNELS = ("train", "validation")


def tag_of(image: str) -> str | None:
    """The tag of an XGBoost image, such as "1.7-1". None for any other image."""
    name = image.rpartition("/")[2]
    repository = re.split("[:@]", name)[0]
    if repository == "xgboost":
        return FIRST_IMAGE_TAG
    if repository != "sagemaker-xgboost":
        return None
    tag = re.match(r"sagemaker-xgboost:([0-9]+\.[0-9]+-[0-9]+)", name)
    return tag[1] if tag else AUTOMATIC_TAG


def metrics(hyperparameters: Mapping[str, Any]) -> dict[str, str]:
    """The patterns of the image's metrics, and of any with a threshold, as error@0.7, that `eval_metric` names."""
    with_threshold = re.findall(r"[a-z]+@[0-9.]+", str(hyperparameters.get("eval_metric", "")))
    names = [f"{channel}:{metric}" for metric in [*METRIC_NAMES.split(), *with_threshold] for channel in _CHANNELS]
    return {name: pattern_of(name) for name in names}


def pattern_of(name: str) -> str:
    """The pattern of a metric such as validation:auc."""
    channel, _, metric = name.partition(":")
    printed = re.escape(metric)
    if metric in ("tweedie-nloglik", "ndcg", "map"):  # as an objective's default, these are printed with a parameter
        printed += "(?:@[0-9.]+)?"
    return rf"\[[0-9]+\].*\t{re.escape(channel)}-{printed}:(\S+)"

"""What SageMaker's jobs of every kind have in common. `trainshed.contracts` holds each kind's own rules."""

import json
from enum import StrEnum
from typing import Any

OPT_ML = "/opt/ml"
REGION = "us-east-1"
ACCOUNT = "000000000000"


class Kind(StrEnum):
    """The kinds of run and of resource, as SageMaker's ARNs name them. A name is unique within its kind."""

    TRAINING = "training-job"
    TUNING = "hyper-parameter-tuning-job"
    MODEL = "model"
    ENDPOINT_CONFIG = "endpoint-config"
    ENDPOINT = "endpoint"


def arn(kind: str, name: str) -> str:
    return f"arn:aws:sagemaker:{REGION}:{ACCOUNT}:{kind}/{name}"


def host_names(count: int) -> list[str]:
    """The names of a job's hosts in SageMaker's order, which is that of text: algo-10 comes before algo-2."""
    return sorted(f"algo-{number}" for number in range(1, count + 1))


def parse_hyperparameter(text: str) -> Any:
    """The value that a hyperparameter's text stands for: JSON where it is JSON, and otherwise the text itself."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text

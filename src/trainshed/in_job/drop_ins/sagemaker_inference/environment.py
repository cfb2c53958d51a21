"""The model's folders, and the settings that its variables give."""

from __future__ import annotations

import os

from sagemaker_inference import content_types

base_dir = os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml")
model_dir = os.environ.get("SM_MODEL_DIR", f"{base_dir}/model")  # without namespaces, it is not below /opt/ml
code_dir = f"{model_dir}/code"

_MEGABYTE = 1024 * 1024


class Environment:
    """The settings of the model's server, with the toolkit's defaults."""

    def __init__(self) -> None:
        variables = os.environ
        program = variables.get("SAGEMAKER_PROGRAM", "inference.py")
        self.module_name = program[: -len(".py")] if program.endswith(".py") else program
        self.default_accept = variables.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT", content_types.JSON)
        self.model_server_workers = variables.get("SAGEMAKER_MODEL_SERVER_WORKERS")
        self.model_server_timeout = int(variables.get("SAGEMAKER_MODEL_SERVER_TIMEOUT", "60"))
        self.model_server_timeout_seconds = _number("SAGEMAKER_MODEL_SERVER_TIMEOUT_SECONDS")
        self.startup_timeout = int(variables.get("SAGEMAKER_STARTUP_TIMEOUT", "600"))
        self.max_request_size = _number("SAGEMAKER_MAX_PAYLOAD_IN_MB", unit=_MEGABYTE)
        self.inference_http_port = variables.get("SAGEMAKER_BIND_TO_PORT", "8080")
        self.management_http_port = self.inference_http_port
        self.safe_port_range = variables.get("SAGEMAKER_SAFE_PORT_RANGE")


def _number(variable: str, unit: int = 1) -> int | None:
    """The value of a variable times `unit`, or None if it is not set."""
    return int(os.environ[variable]) * unit if variable in os.environ else None

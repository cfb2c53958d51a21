"""The job's settings and folders, as the toolkit presents them. Importing this changes nothing."""

from __future__ import annotations

import json
import os
from typing import Any, Iterator, Mapping

base_dir = os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml")
code_dir = os.path.join(base_dir, "code")
model_dir = os.path.join(base_dir, "model")
input_dir = os.path.join(base_dir, "input")
input_config_dir = os.path.join(input_dir, "config")
output_dir = os.path.join(base_dir, "output")
output_data_dir = os.path.join(output_dir, "data")
output_intermediate_dir = os.path.join(output_dir, "intermediate")
hyperparameters_file_dir = os.path.join(input_config_dir, "hyperparameters.json")
input_data_config_file_dir = os.path.join(input_config_dir, "inputdataconfig.json")
resource_config_file_dir = os.path.join(input_config_dir, "resourceconfig.json")


def read_hyperparameters() -> dict[str, Any]:
    """All hyperparameters, reserved ones included, each parsed as JSON where it is that."""
    return {name: _parsed(text) for name, text in _read(hyperparameters_file_dir).items()}


def read_input_data_config() -> dict[str, Any]:
    return _read(input_data_config_file_dir)


def read_resource_config() -> dict[str, Any]:
    return _read(resource_config_file_dir)


def channel_path(channel: str) -> str:
    return os.path.join(input_dir, "data", channel)


def num_cpus() -> int:
    return int(os.environ["SM_NUM_CPUS"])


def num_gpus() -> int:
    return int(os.environ["SM_NUM_GPUS"])


def num_neurons(instance_type: str | None = None) -> int:
    return int(os.environ["SM_NUM_NEURONS"])


class Environment(Mapping[str, Any]):
    """Each key of SM_TRAINING_ENV, as an attribute and as an item. The arguments replace the config files."""

    def __init__(
        self,
        resource_config: dict[str, Any] | None = None,
        input_data_config: dict[str, Any] | None = None,
        hyperparameters: dict[str, Any] | None = None,
    ) -> None:
        self._values: dict[str, Any] = json.loads(os.environ["SM_TRAINING_ENV"])
        if resource_config:
            hosts = resource_config["hosts"]
            host = resource_config["current_host"]
            self._values.update(
                resource_config=resource_config,
                hosts=hosts,
                current_host=host,
                master_hostname=hosts[0],
                is_master=host == hosts[0],
            )
        if input_data_config:
            folders = {name: channel_path(name) for name in input_data_config}
            self._values.update(input_data_config=input_data_config, channel_input_dirs=folders)
        if hyperparameters:
            unreserved = {name: value for name, value in hyperparameters.items() if not name.startswith("sagemaker_")}
            self._values.update(hyperparameters=unreserved)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["_values"][name]
        except KeyError:
            raise AttributeError(f"The training environment has no {name!r}") from None

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def properties(self) -> list[str]:
        """The names of all the values."""
        return list(self._values)

    def sagemaker_s3_output(self) -> Any:
        return read_hyperparameters().get("sagemaker_s3_output")

    def to_cmd_args(self) -> list[str]:
        """The arguments that the job's own hyperparameters gave."""
        return list(json.loads(os.environ["SM_USER_ARGS"]))

    def to_env_vars(self) -> dict[str, str]:
        """The job's own SM_* variables."""
        return {name: value for name, value in os.environ.items() if name.startswith("SM_")}


def _read(path: str) -> dict[str, Any]:
    with open(path, encoding="utf-8") as file:
        return dict(json.load(file))


def _parsed(text: str) -> Any:
    """The text's value as JSON, or the text itself if it is not JSON."""
    try:
        return json.loads(text)
    except ValueError:
        return text

"""Training in local mode: from what the SDKs give their containers to the order for an ordinary job."""

from __future__ import annotations

import json
import os
import tempfile
from typing import Any, Dict

from trainshed_job.local_mode import locations
from trainshed_job.local_mode.child import Child

Document = Dict[str, Any]

_CODE = "sagemaker_submit_directory"
_PROTECTIVE = (
    "EnableNetworkIsolation",
    "VpcConfig",
    "OutputDataConfig.KmsKeyId",
    "ResourceConfig.VolumeKmsKeyId",
)

trainers: dict[str, str] = {}  # the job that made each of this launcher's models, by the model's path or URI


def run_request(request: Document, name: str, container_root: str | None) -> str:
    """Run a CreateTrainingJob request of a LocalSession to its end, and return the URI of the model."""
    output = request["OutputDataConfig"]["S3OutputPath"]
    if not output:  # as with `local_code`
        output = f"file://{os.path.abspath(tempfile.mkdtemp(dir=container_root))}/compressed_artifacts"
    algorithm = request["AlgorithmSpecification"]
    resources = request["ResourceConfig"]
    channels = request.get("InputDataConfig") or []
    hyperparameters, code = _without_local_code(request.get("HyperParameters") or {})
    answer = _run(
        name=name,
        image=algorithm["TrainingImage"],
        instance_type=resources["InstanceType"],
        hosts=resources["InstanceCount"],
        entry_point=algorithm.get("ContainerEntrypoint") or [],
        arguments=algorithm.get("ContainerArguments") or [],
        hyperparameters=hyperparameters,
        environment=request.get("Environment") or {},
        channels=[_channel(channel) for channel in channels],
        code=code,
        output=locations.path_or_s3(output),
        metrics=algorithm.get("MetricDefinitions") or [],
        unheeded=_unheeded(request),
    )
    return os.path.join(output, "model.tar.gz") if locations.is_file_uri(output) else answer["model"]


def run_for_model_trainer(container: Any, wait: bool = True) -> str:
    """Replaces `_LocalContainer.train`. It always waits, since the SDK removes the job's drivers when it returns."""
    root = os.path.abspath(container.container_root)
    hyperparameters, code = _without_local_code(container.hyper_parameters or {})
    answer = _run(
        name=container.training_job_name,
        image=container.image,
        instance_type=container.instance_type,
        hosts=container.instance_count,
        entry_point=container.container_entrypoint or [],
        arguments=container.container_arguments or [],
        hyperparameters=hyperparameters,
        environment=container.environment or {},
        channels=[_trainers_channel(channel) for channel in container.input_data_config or []],
        code=code,
        output=f"{root}/compressed_artifacts",
        unpacked_in=root,
    )
    return f"file://{answer['model']}"


def _run(**order: Any) -> Document:
    child = Child({"type": "train", **order})
    answer = child.answer()
    child.wait()
    trainers[answer["model"]] = answer["job"]
    return answer


def _without_local_code(hyperparameters: dict[str, str]) -> tuple[dict[str, str], str | None]:
    """The hyperparameters as the script gets them, and the folder of its code if that is on this machine."""
    text = hyperparameters.get(_CODE, "")
    uri = json.loads(text) if text.startswith('"') else text
    if not locations.is_file_uri(uri):
        return hyperparameters, None
    return {**hyperparameters, _CODE: '"/opt/ml/code"'}, locations.existing(locations.path_or_s3(uri))


def _channel(channel: Document) -> Document:
    """An entry of InputDataConfig. Local mode gives every channel as files, whatever its mode."""
    sources = channel["DataSource"]
    uri = sources["S3DataSource"]["S3Uri"] if "S3DataSource" in sources else sources["FileDataSource"]["FileUri"]
    source = locations.path_or_s3(uri)
    if locations.is_file_uri(uri):
        source = locations.mounted_folder(source)
    return {"name": channel["ChannelName"], "source": source, "content_type": channel.get("ContentType")}


def _trainers_channel(channel: Any) -> Document:
    """One of ModelTrainer's `Channel`s, in which a member that is not set is an object that may count as true."""
    source = getattr(channel.data_source.s3_data_source, "s3_uri", None)
    if not source:
        path = os.path.abspath(channel.data_source.file_system_data_source.directory_path)
        source = locations.existing(path)
    content_type = channel.content_type if isinstance(channel.content_type, str) else None
    return {"name": channel.channel_name, "source": source, "content_type": content_type}


def _unheeded(request: Document) -> list[str]:
    """The settings that local mode passes over, although they would protect data or change what the script reads."""
    unheeded = []
    for setting in _PROTECTIVE:
        table, _, field = setting.rpartition(".")
        if (request[table] if table else request).get(field):
            unheeded.append(setting)
    default_mode = request["AlgorithmSpecification"].get("TrainingInputMode")
    for channel in request.get("InputDataConfig") or []:
        if channel.get("InputMode", default_mode) == "Pipe":
            unheeded.append(f"the Pipe mode of {channel['ChannelName']}")
        if channel["DataSource"].get("S3DataSource", {}).get("S3DataType", "S3Prefix") != "S3Prefix":
            unheeded.append(f"the manifest of {channel['ChannelName']}")
    return unheeded

"""The places in S3 that the SageMaker SDK chooses for a job when the user names none.

SDK 2 uses `BUCKET/JOB/`, and SDK 3 `BUCKET/BASE_NAME/JOB/`, where BUCKET is the session's default bucket.
"""

import re
from typing import Any, NamedTuple

from trainshed.core.sagemaker import ACCOUNT, parse_hyperparameter

_DEFAULT_BUCKET = rf"s3://sagemaker-[a-z0-9-]+-{ACCOUNT}"


class Place(NamedTuple):
    """An object or a folder that belongs to one job."""

    uri: str  # a folder's ends with a slash
    job_folder: str  # the part of the URI that is the job's name
    is_input: bool  # whether the SDK fills it just before the job, rather than the job while it runs


def default_places(name: str, request: dict[str, Any]) -> list[Place]:
    """The default places that the request of a job or a tuning shows it to have used."""
    if "AppSpecification" in request:  # a processing job's outputs are often the only copy of a user's data
        return []
    if "TransformOutput" in request:
        output = request["TransformOutput"]["S3OutputPath"].rstrip("/")
        is_default = re.fullmatch(rf"{_DEFAULT_BUCKET}/{re.escape(name)}", output)
        return [Place(f"{output}/", name, is_input=False)] if is_default else []
    job = request.get("TrainingJobDefinition") or (request.get("TrainingJobDefinitions") or [request])[0]
    texts = job.get("HyperParameters") or job.get("StaticHyperParameters", {})
    hyperparameters = {key: parse_hyperparameter(text) for key, text in texts.items()}
    channels = {}
    for channel in job.get("InputDataConfig", []):
        channels[channel["ChannelName"]] = channel["DataSource"].get("S3DataSource", {}).get("S3Uri", "").rstrip("/")
    output = job["OutputDataConfig"]["S3OutputPath"].rstrip("/")

    places = _code_of_sdk_2(hyperparameters, channels)
    staged = re.fullmatch(rf"({_DEFAULT_BUCKET}/.+)/{re.escape(name)}/input/sm_drivers", channels.get("sm_drivers", ""))
    if staged:  # SDK 3 makes up the job's name as it uploads, so nobody else has put anything under that name
        uploads = [uri for uri in channels.values() if uri.startswith(f"{staged[1]}/{name}/input/")]
        places += [Place(uri + ending, name, is_input=True) for uri in uploads for ending in ("", "/")]
    is_default_output = re.fullmatch(_DEFAULT_BUCKET, output) or (staged and staged[1] == output)
    if is_default_output and job is request:  # a tuning's results are its trials'
        folder = f"{output}/{name}"
        ending = "/" if job["OutputDataConfig"].get("CompressionType") == "NONE" else ".tar.gz"
        results = [f"{folder}/output/{archive}{ending}" for archive in ("model", "output", "other-output")]
        results.append(f"{folder}/attempts/")
        if hyperparameters.get("model_dir") == f"{folder}/model":  # from the TensorFlow estimator
            results.append(f"{folder}/model/")
        if staged and job.get("CheckpointConfig", {}).get("S3Uri") == f"{folder}/checkpoints":
            results.append(f"{folder}/checkpoints/")
        places += [Place(uri, name, is_input=False) for uri in results]
    return places


def _code_of_sdk_2(hyperparameters: dict[str, Any], channels: dict[str, str]) -> list[Place]:
    """The archive of code that SDK 2 has uploaded. For a tuning, it is under a job's name that no job has."""
    job_name = hyperparameters.get("sagemaker_job_name")
    if not isinstance(job_name, str):
        return []
    default = rf"{_DEFAULT_BUCKET}/{re.escape(job_name)}/source/sourcedir\.tar\.gz"
    # Under network isolation, the code comes as a channel.
    candidates = [str(hyperparameters.get("sagemaker_submit_directory")), channels.get("code", "")]
    return [Place(uri, job_name, is_input=True) for uri in candidates if re.fullmatch(default, uri)]

"""What a training request runs in an image that is used as it is, rather than stood in for by a preset."""

import re
from typing import Any

from trainshed.core.locations import is_s3
from trainshed.core.sagemaker import OPT_ML, parse_hyperparameter
from trainshed.operations.launch_settings import Launch
from trainshed.operations.refusals import Document


def launch_of(request: Document, job: dict[str, Any]) -> Launch:
    """How the job is launched. As on SageMaker, reserved hyperparameters, such as a distribution's, are the image's.

    `job` holds the keys that are known so far.
    """
    algorithm = request["AlgorithmSpecification"]
    arguments = algorithm.get("ContainerArguments", [])
    if algorithm.get("ContainerEntrypoint"):
        program, *first_arguments = algorithm["ContainerEntrypoint"]
        keys = {"toolkit": False, "entry_point": program, "args": [*first_arguments, *arguments]}
    else:
        keys = {"args": arguments} | _script(request, job)
    warnings = []
    if "TrainingRepositoryAuthConfig" in algorithm.get("TrainingImageConfig", {}):
        warnings.append("TrainingRepositoryAuthConfig is not used. The image is pulled with Docker's credentials")
    return Launch({"source_dir": request.get("LocalCode", "")} | keys, warnings)


def _script(request: Document, job: dict[str, Any]) -> dict[str, Any]:
    """The keys for a script that the SDK has sent, if any.

    Its code is put in /opt/ml/code beforehand. An image's toolkit then downloads nothing, so it needs neither a
    network nor a boto3 that can be pointed at another S3.
    """
    given = {name: parse_hyperparameter(text) for name, text in job["hyperparameters"].items()}
    program = given.get("sagemaker_program")
    code = str(given.get("sagemaker_submit_directory"))
    in_channel = re.match(rf"{OPT_ML}/input/data/([^/]+)", code)
    if in_channel:  # as under network isolation
        code = job["channels"].get(in_channel[1], {}).get("source", code)
    if program and request.get("LocalCode"):
        return {"entry_point": str(program)}
    if program and is_s3(code):
        return {"entry_point": str(program), "source_dir": code}
    return {}

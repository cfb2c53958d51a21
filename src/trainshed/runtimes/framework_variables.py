"""The variables that a framework and its companions need, beyond those of the job's contract."""

import os
from collections.abc import Mapping
from contextlib import suppress

from trainshed.core.plan import EnvironmentRequest
from trainshed.core.sagemaker import OPT_ML
from trainshed.runtimes.presets import Framework
from trainshed.system import paths


def for_request(request: EnvironmentRequest, given: Mapping[str, str]) -> dict[str, str]:
    """The variables to add to the given ones, or to replace among them."""
    if not request.framework:
        return {}
    framework = Framework(request.framework)
    variables = {}
    if framework.name == "huggingface":
        variables["HF_HOME"] = _huggingface_home(given)
    if "dgl" in request.imports and "DGLBACKEND" not in given:  # it would ask at a prompt
        variables["DGLBACKEND"] = "mxnet" if framework.name == "mxnet" else "pytorch"
    if framework.name == "mxnet" and "KERAS_BACKEND" not in given:  # keras-mxnet would look for TensorFlow
        variables["KERAS_BACKEND"] = "mxnet"
    scheme, _, address = given.get("S3_ENDPOINT", "").partition("://")
    if address and framework.has_own_s3_client:  # which takes no URL, as tensorflow-io does
        variables["S3_ENDPOINT"] = address.rstrip("/")
        variables["S3_USE_HTTPS"] = "1" if scheme == "https" else "0"
    return variables


def _huggingface_home(variables: Mapping[str, str]) -> str:
    """The folder of Hugging Face's downloads, which all jobs share: the user's own, if that can be written to.

    It is made now, since a sandbox leaves visible only those parts of /tmp that exist.
    """
    caches = variables.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.path.expanduser(variables.get("HF_HOME") or f"{caches}/huggingface")
    with suppress(OSError):
        if os.path.isabs(home) and not home.startswith(OPT_ML):  # those are the job's own folders
            os.makedirs(home, exist_ok=True)
    if variables.get("HF_HOME") or os.access(home, os.W_OK):
        return home
    return str(paths.cache() / "huggingface")

"""Which of a shell's variables reach the server's jobs: those that say how to find programs, packages, images and GPUs.

The server outlives the shell that starts it and serves all others, so it drops the rest, which may be secrets.
Each `exec` leaves its own in a file, and the next job gets those.
"""

import json
import os
import threading
from collections.abc import Mapping
from contextlib import suppress

from trainshed.aws_api import access
from trainshed.core.errors import InputError
from trainshed.engines.ray import credentials
from trainshed.system import paths, settings
from trainshed.system.files import atomic_file

_NAMES = """
    PATH HOME USER LOGNAME SHELL LANG LANGUAGE TZ TMPDIR LD_LIBRARY_PATH DYLD_LIBRARY_PATH
    VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION PYTHONDONTWRITEBYTECODE
    CUDA_VISIBLE_DEVICES CUDA_HOME CUDA_PATH
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy
    SSL_CERT_FILE SSL_CERT_DIR SSL_CLIENT_CERT REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NETRC
    XDG_CONFIG_HOME XDG_CONFIG_DIRS XDG_DATA_HOME XDG_CACHE_HOME HF_HOME HF_ENDPOINT
    DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY XDG_RUNTIME_DIR
    TRAINSHED_SANDBOX TRAINSHED_TORCH_BACKEND TRAINSHED_DOWNLOAD_CACHE_GB TRAINSHED_NCCL TRAINSHED_OPEN_PORTS
    TRAINSHED_REGISTRIES TRAINSHED_IMAGE_LIMIT_GB TRAINSHED_PROOT TRAINSHED_GPU_CHECK
    TRAINSHED_OPEN_SYSTEM TRAINSHED_CGROUPS TRAINSHED_RECORDED_VERSIONS
"""
_PREFIXES = ("PIP_", "UV_", "LC_", "HF_HUB_")
_FILE = "shell.json"

_changing = threading.Lock()


def passed_on(variables: Mapping[str, str]) -> dict[str, str]:
    """Those of the variables that jobs get."""
    names = set(_NAMES.split())
    return {
        name: value
        for name, value in variables.items()
        if name in names or (name.startswith(_PREFIXES) and not name.startswith("UV_PUBLISH_"))
    }


def offer() -> None:
    """Make this process's variables those of the jobs that the server starts from now on."""
    with atomic_file(paths.server() / _FILE, durable=False) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(json.dumps(passed_on(os.environ)).encode())
    with suppress(InputError):  # settings that cannot be read are reported by the request that needs them
        cluster = settings.read().ray
        if cluster:
            credentials.offer(cluster.address)


def adopt_latest() -> None:
    """In the server: take the variables that were offered last."""
    with _changing, suppress(FileNotFoundError, ValueError):
        offered = json.loads((paths.server() / _FILE).read_bytes())
        wanted = passed_on(access.aws_variables(access.load(), offered))  # with no proxy for the server itself
        for name in passed_on(os.environ).keys() - wanted.keys():
            del os.environ[name]
        os.environ.update({name: value for name, value in wanted.items() if os.environ.get(name) != value})


def drop_unneeded() -> None:
    """Keep only the variables that jobs get, and those that place the server."""
    os.environ.update(TRAINSHED_HOME=str(paths.home()), TRAINSHED_CACHE=str(paths.cache()))
    kept = {*passed_on(os.environ), "TRAINSHED_HOME", "TRAINSHED_CACHE", "AWS_REGION", "AWS_DEFAULT_REGION"}
    for name in os.environ.keys() - kept:
        del os.environ[name]

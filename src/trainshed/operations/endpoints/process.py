"""One endpoint: what `trainshed serve` does, for a model as CreateModel has described it."""

import json
import math
import os
import signal
import socket
import sys
import threading
from contextlib import ExitStack

import uvloop

from trainshed.core.errors import TrainshedError, explain
from trainshed.core.locations import is_s3
from trainshed.core.reporter import Reporter
from trainshed.inference import server
from trainshed.inference.app import Rules
from trainshed.inference.deployment import Choices, Deployment, deploy, scratch_folder
from trainshed.inference.pool import Limits
from trainshed.operations import images, xgboost_requests
from trainshed.operations.endpoints.model_copies import ModelCopy
from trainshed.operations.endpoints.model_data import ModelData
from trainshed.operations.refusals import ApiError, Document, invalid
from trainshed.storage.snapshot import MAX_BYTES
from trainshed.storage.unpacker import unpack
from trainshed.system import linux, processes

_REPORTER = Reporter.of_texts(lambda text: print(f"trainshed: {text.rstrip()}", file=sys.stderr, flush=True))


def main(args: list[str]) -> None:
    """Serve, on the inherited socket that `args` names, the deployment that comes on stdin."""
    processes.reset_signals()
    linux.set_process_name("trainshed-endpt")
    verdict = os.fdopen(os.dup(1), "w", buffering=1, errors="backslashreplace")
    os.dup2(2, 1)
    order = sys.stdin.readline()
    if not order.endswith("\n"):  # the endpoint has been deleted already
        return
    wanted = json.loads(order)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what was unpacked is cleared away
    threading.Thread(target=_watch_lifeline, daemon=True).start()
    variables = wanted["Container"].get("Environment", {})
    try:
        instances = wanted["ProductionVariants"][0]["DesiredInstanceCount"]
        workers = max(1, instances) * _number(variables, "SAGEMAKER_MODEL_SERVER_WORKERS", 1)
        timeout_s = _number(variables, "SAGEMAKER_MODEL_SERVER_TIMEOUT", 60)
        limits = Limits(
            workers,
            timeout_s=timeout_s,
            first_load_s=wanted.get("StartupTimeoutInSeconds", math.inf),
            is_isolated=wanted["EnableNetworkIsolation"],
        )
        copy = ModelCopy.of(wanted["EndpointName"], wanted["CopyId"])
        with ExitStack() as stack:
            deployment = _deploy(wanted["Container"], copy, workers, stack)
            listener, rules = socket.socket(fileno=int(args[0])), Rules(wanted["Token"])
            uvloop.run(
                server.serve(deployment, listener, limits, rules, lambda: print("ready", file=verdict), _REPORTER)
            )
    except (ApiError, TrainshedError, OSError) as error:
        print(str(error) if isinstance(error, ApiError) else explain(error), file=verdict)
    except KeyboardInterrupt:
        pass


def _watch_lifeline() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _number(variables: dict[str, str], name: str, default: int) -> int:
    text = variables.get(name, str(default))
    if not (text.isdecimal() and int(text) > 0):
        raise invalid(f"{name} must be a whole number above 0, not {text!r}.")
    return int(text)


def _deploy(container: Document, copy: ModelCopy, workers: int, stack: ExitStack) -> Deployment:
    """Unpack the endpoint's copy of its model, making that first if need be, and prepare its environment."""
    variables = xgboost_requests.serving_variables(container)
    data = ModelData.of(container)
    program = variables.get("SAGEMAKER_PROGRAM") or None
    code = variables.get("SAGEMAKER_SUBMIT_DIRECTORY", "")
    code_uri = code if program and is_s3(code) else None  # otherwise the program lies in the model's archive
    if not copy.folder.exists():
        copy.make(data, code_uri, _REPORTER)
    if program and code_uri:
        unpacked = stack.enter_context(scratch_folder()) / "code"
        unpack(copy.code_archive, unpacked, MAX_BYTES, title=f"The endpoint's copy of {code_uri}")
        program = os.path.join(unpacked, program)
    model = copy.packed_model(title=f"The endpoint's copy of {data.uri}")
    trainer = model.job

    def attempt(keys: images.Keys, warnings: list[str]) -> Deployment:
        for warning in warnings:
            _REPORTER.warn(warning)
        if trainer and (keys.get("framework"), keys.get("python")) == (trainer.spec.framework, trainer.spec.python):
            # The job's own environment is built already, and has its requirements too.
            keys = {"requirements": [r for r in keys.get("requirements", ()) if r not in trainer.spec.requirements]}
        choices = Choices(
            entry_point=program,
            framework=keys.get("framework"),
            python=keys.get("python"),
            requirements=keys.get("requirements", ()),
            environment=variables,
            workers=workers,
            compat=keys.get("compat"),
        )
        return stack.enter_context(deploy(model, choices, _REPORTER))

    return images.with_environment(container["Image"], attempt, trainer=trainer)

"""The launcher's endpoints in local mode, each of which has a port and ends with the launcher."""

from __future__ import annotations

import atexit
import os
import sys
from typing import Any

from trainshed_job.local_mode import locations, training
from trainshed_job.local_mode.child import Child

_CODE = "SAGEMAKER_SUBMIT_DIRECTORY"

_by_port: dict[int, Endpoint] = {}


class Endpoint:
    """A model that answers on a port of loopback. The constructor returns when it does, or raises `RuntimeError`."""

    def __init__(self, model_uri: str, environment: dict[str, str], *, port: int, **order: Any) -> None:
        model = locations.path_or_s3(model_uri)
        if locations.is_file_uri(model_uri):
            locations.existing(model)
        variables, code = _without_local_code(environment)
        if port in _by_port:  # as when a notebook's cell is run again
            _say(f"The endpoint on port {port} ends, and the new one takes its place")
            _by_port[port].stop()
        order.update(model=model, environment=variables, code=code, port=port, trainer=training.trainers.get(model))
        self.port = port
        self._launcher = os.getpid()
        self._child = Child({"type": "serve", **order})
        self._child.answer()
        _by_port[port] = self
        atexit.register(self._stop_at_exit)

    def stop(self) -> None:
        """End the endpoint, and return when its port is free. Safe to repeat."""
        if _by_port.get(self.port) is self:
            del _by_port[self.port]
            atexit.unregister(self._stop_at_exit)
            self._child.stop()

    def _stop_at_exit(self) -> None:
        if os.getpid() == self._launcher:  # and not a fork of it
            _say(f"The endpoint on port {self.port} ends with its launcher")
            self.stop()


def _without_local_code(environment: dict[str, str]) -> tuple[dict[str, str], str | None]:
    """The variables as the model gets them, and the folder of its handlers if that is on this machine."""
    variables = {name: str(value) for name, value in (environment or {}).items()}
    folder = variables.get(_CODE, "")
    script = variables.get("SAGEMAKER_PROGRAM", "")
    if locations.is_file_uri(folder):
        code = locations.existing(locations.path_or_s3(folder))
    elif not folder and os.path.isfile(script):  # `local_code`, and an entry point with no source_dir
        code, variables["SAGEMAKER_PROGRAM"] = os.path.split(os.path.abspath(script))
    else:
        return variables, None
    return {**variables, _CODE: "/opt/ml/code"}, code


def _say(text: str) -> None:
    print(f"trainshed: {text}", file=sys.stderr, flush=True)

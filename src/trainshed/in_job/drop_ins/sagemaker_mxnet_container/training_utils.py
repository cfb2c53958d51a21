"""Saves an MXNet module in the form that SageMaker's MXNet server loads."""

from __future__ import annotations

import json
import os
from typing import Any, Sequence

SYMBOL_PATH = "model-symbol.json"
PARAMS_PATH = "model-0000.params"
SHAPES_PATH = "model-shapes.json"


def scheduler_host(hosts: Sequence[str]) -> str:
    """The host that runs the scheduler of a parameter-server job, and that saves the model."""
    return hosts[0]


def save(model_dir: str, model: Any, current_host: str | None = None, hosts: Sequence[str] | None = None) -> None:
    """Write the module's symbol, parameters and input shapes. Does nothing except on the first host."""
    current_host = current_host or os.environ["SM_CURRENT_HOST"]
    hosts = hosts or json.loads(os.environ["SM_HOSTS"])
    if current_host != scheduler_host(hosts):
        return
    model.symbol.save(os.path.join(model_dir, SYMBOL_PATH))
    model.save_params(os.path.join(model_dir, PARAMS_PATH))
    shapes = [{"name": data.name, "shape": [int(size) for size in data.shape]} for data in model.data_shapes]
    with open(os.path.join(model_dir, SHAPES_PATH), "w") as file:
        json.dump(shapes, file)

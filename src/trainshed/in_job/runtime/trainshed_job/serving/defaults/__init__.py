"""What each framework does for a handler that is left out."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from trainshed_job.serving.defaults.base import Defaults

_CLASSES = {"xgboost": "XGBoost", "pytorch": "PyTorch", "mxnet": "MXNet"}


def of(framework: str | None) -> Defaults:
    if framework not in _CLASSES:
        return Defaults()
    return getattr(import_module(f"{__name__}.{framework}"), _CLASSES[framework])()


def for_model(model: Any) -> Defaults:
    """Where no framework was named."""
    packages = {kind.__module__.partition(".")[0].replace("torch", "pytorch") for kind in type(model).__mro__}
    return of(next(iter(packages & _CLASSES.keys()), None))

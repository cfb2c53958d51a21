"""What each framework does for a handler that is left out."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from trainshed_job.serving.defaults.base import Defaults

_CLASSES = {
    "huggingface": "HuggingFace",
    "mxnet": "MXNet",
    "pytorch": "PyTorch",
    "tensorflow": "TensorFlow",
    "xgboost": "XGBoost",
}


def for_framework(framework: str | None) -> Defaults:
    """The defaults of a framework, which this imports. Any other name, or none, gives scikit-learn's."""
    if framework not in _CLASSES:
        return Defaults()
    module = import_module(f"{__name__}.{framework}")
    return getattr(module, _CLASSES[framework])()


def for_model(model: Any) -> Defaults:
    """The defaults of the framework that a loaded model's class comes from, for when no framework was named."""
    packages = {kind.__module__.partition(".")[0].replace("torch", "pytorch") for kind in type(model).__mro__}
    return for_framework(next(iter(packages & {"mxnet", "pytorch", "xgboost"}), None))

"""The keys of a job that runs the built-in XGBoost algorithm, which is a script that ships with Trainshed."""

from typing import Any

from trainshed.core import xgboost_image
from trainshed.core.errors import InputError
from trainshed.core.spec import JobSpec, split_framework
from trainshed.core.spec_parser import as_values, merge, parse_spec
from trainshed.system import paths


def keys(tag: str, content_type: str | None) -> dict[str, Any]:
    """What to run for the image with this tag. `content_type` is that of the channel `train`."""
    is_parquet = "parquet" in (content_type or "").lower()
    return {
        "entry_point": "builtin_xgboost.py",
        "source_dir": str(paths.BUILTIN_XGBOOST),
        "environment": {xgboost_image.TAG_VARIABLE: tag},
        "requirements": ["pyarrow"] if is_parquet else [],
    }


def expanded(spec: JobSpec) -> JobSpec:
    """The spec that a job file with the entry point "builtin:xgboost" stands for."""
    framework = spec.framework or "xgboost"
    if split_framework(framework)[0] != "xgboost":
        raise InputError(f'{spec.entry_point} needs the framework xgboost, and not "{framework}".')
    for key in ("in_place", "distribution", "args"):
        if getattr(spec, key):
            raise InputError(f"{spec.entry_point} cannot be used with {key}. Its settings are hyperparameters.")
    if "train" not in spec.channels:
        raise InputError(f'{spec.entry_point} needs a channel named "train".')
    tag = spec.environment.get(xgboost_image.TAG_VARIABLE, xgboost_image.AUTOMATIC_TAG)
    own = keys(tag, spec.channels["train"].content_type)
    metrics = xgboost_image.metrics(spec.hyperparameters) | spec.metrics
    return parse_spec(merge(as_values(spec), own | {"framework": framework, "metrics": metrics}))

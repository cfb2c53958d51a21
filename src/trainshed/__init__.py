"""Run Amazon SageMaker training scripts unchanged on your own machines.

>>> job = trainshed.run("train.py", channels={"train": "data"}, hyperparameters={"epochs": 2})
>>> job.status, job.final_metrics, job.model_path
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trainshed.version import __version__ as __version__

if TYPE_CHECKING:
    from trainshed.aws_api.control import connect
    from trainshed.client.api import dry_run, get_job, list_jobs, load_spec, run, submit
    from trainshed.client.job import Job
    from trainshed.core.errors import InputError, JobFailedError, JobNotFoundError, TrainshedError
    from trainshed.core.failure import Failure
    from trainshed.core.spec import Channel, JobSpec
    from trainshed.core.status import Status
    from trainshed.tuning.groups import compare, tensorboard

__all__ = [
    "Channel",
    "Failure",
    "InputError",
    "Job",
    "JobFailedError",
    "JobNotFoundError",
    "JobSpec",
    "Status",
    "TrainshedError",
    "compare",
    "connect",
    "dry_run",
    "get_job",
    "list_jobs",
    "load_spec",
    "run",
    "submit",
    "tensorboard",
]

_SOURCES = (
    "core.errors",
    "core.failure",
    "core.spec",
    "core.status",
    "client.job",
    "client.api",
    "tuning.groups",
    "aws_api.control",
)


def __getattr__(name: str) -> Any:
    # Supervisors and agents import this package too, and should not pay for the client.
    if name in __all__:
        for source in _SOURCES:
            found = getattr(import_module(f"{__name__}.{source}"), name, None)
            if found:
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Trainshed's replacement for Horovod: the same API, built on `trainshed_job.collectives`.

Public names and signatures are Horovod's, so its documentation describes them, and docs/horovod.md lists the
differences. An argument that is accepted and never used is there because scripts pass it.
"""

import importlib
from typing import Any

__version__ = "0.28.1"  # the release whose API this is


def __getattr__(name: str) -> Any:
    """Load `run` when it is first used, since few scripts need it."""
    if name == "run":
        return importlib.import_module(f"{__name__}.runner").run
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

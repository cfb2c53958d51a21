"""Refuses an mpi4py that is built against Open MPI, with which each rank would take itself for the only one."""

from __future__ import annotations

import os
from types import ModuleType

from trainshed_job import after_import


def install() -> None:
    """Check mpi4py when the script imports it."""
    if os.environ.get("OMPI_COMM_WORLD_SIZE", "1") != "1":
        after_import.watch(("mpi4py.MPI",), _check)


def _check(mpi: ModuleType, _: float) -> None:
    if mpi.get_vendor()[0] == "Open MPI":
        raise ImportError(
            f"{mpi.__file__} is built against Open MPI, which cannot find the job's other ranks. Give the job an"
            " environment of its own, with --python VERSION or --framework, or install mpi4py's wheel."
        )

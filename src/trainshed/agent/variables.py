"""The variables of a job's processes: the plan's, on top of those that the job was submitted with."""

import json
import os
from pathlib import Path

from trainshed.core.plan import HostPlan
from trainshed.runtimes.recipe import Recipe
from trainshed.runtimes.virtual_env import NOT_INHERITED, RUNTIME_VARIABLE, VirtualEnv, search_path
from trainshed.sandbox.leftovers import MARK
from trainshed.system import paths

_ANOTHER_JOBS = ("SM_", "PMI_", "PMIX_", "OMPI_COMM_WORLD_", "TRAINSHED_TRACE_")  # as in a job of ours, or Slurm's


def process_variables(plan: HostPlan, environment: VirtualEnv, recipe: Recipe) -> dict[str, str]:
    host, inherit = plan.host, plan.environment.inherit
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in NOT_INHERITED and not name.startswith(_ANOTHER_JOBS)
    }
    if (import_path := inherited.pop("PYTHONPATH", "")) and inherit:  # its entries start at the submitter's folder
        inherited["PYTHONPATH"] = search_path(*map(os.path.abspath, filter(None, import_path.split(os.pathsep))))
    variables = plan.env_defaults | inherited | plan.env
    code = plan.workplace
    commands = [environment.bin, recipe.environment.bin, inherit and os.path.dirname(plan.environment.python)]
    if library := _mpi_library(recipe):
        variables.setdefault("MPI4PY_LIBMPI", library)  # mpi4py would look only in the job's own layer
    return variables | {
        "PATH": search_path(*commands, variables.get("PATH", os.defpath)),
        "PYTHONPATH": search_path(code, plan.drop_ins and paths.DROP_INS, variables.get("PYTHONPATH")),
        "PWD": code,
        "VIRTUAL_ENV": str(environment.prefix),
        "PIP_USER": "0",
        RUNTIME_VARIABLE: str(paths.JOB_RUNTIME),
        "TRAINSHED_HOSTS": "" if host.private else json.dumps(plan.addresses),
        "TRAINSHED_SAVE_NOTES": host.save_notes,
        "TRAINSHED_CHECKPOINTS": f"{host.root}/checkpoints",
        MARK: host.folder,
    }


def _mpi_library(recipe: Recipe) -> str | None:
    if "mpich" not in recipe.requirements.names:
        return None
    prefixes = [recipe.environment.prefix, *(Path(folder).parents[2] for folder in recipe.inherited_folders)]
    return next((str(path) for prefix in prefixes for path in prefix.glob("lib/libmpi.*12*")), None)

"""Giving a host its own temporary folder, and choosing what it still sees of the machine's /tmp."""

import os
import sys
from collections.abc import Iterator, Mapping

from trainshed.core.plan import HostPlan
from trainshed.runtimes.api import Runtime
from trainshed.sandbox.api import Sandbox
from trainshed.sandbox.temporary import TMP
from trainshed.system import paths

# The first is about to be replaced. The others tell where the user has been, and nothing of the job.
_UNRELATED_VARIABLES = ("TMPDIR", "OLDPWD", "_")


def give_own_tmp(plan: HostPlan, sandbox: Sandbox, runtime: Runtime, variables: Mapping[str, str]) -> dict[str, str]:
    """Give the host its temporary folder, unless the job runs in place. Returns the TMPDIR that goes with it."""
    if plan.in_place:
        return {}
    has_pipes = any(channel.mode == "Pipe" for channel in plan.channels.values())
    folder = sandbox.give_tmp(plan.host, _settings(plan), _needs(plan, runtime, variables), has_pipes=has_pipes)
    return {"TMPDIR": plan.env.get("TMPDIR") or folder}


def _settings(plan: HostPlan) -> Iterator[str]:
    """The texts that the user has given to the script."""
    yield from plan.env.values()
    yield from plan.tree.settings
    for process in plan.processes:
        yield from process.argv


def _needs(plan: HostPlan, runtime: Runtime, variables: Mapping[str, str]) -> Iterator[str]:
    """Texts with the paths that the job, its runtime and this agent depend on."""
    yield from (plan.host.folder, plan.code, plan.source_dir, *plan.destinations)
    yield from (channel.source for channel in plan.channels.values())
    yield from (value for name, value in variables.items() if name not in _UNRELATED_VARIABLES)
    yield from runtime.needed_paths()
    yield from (str(paths.home()), str(paths.cache()))
    yield from (sys.prefix, sys.base_prefix, *sys.path)
    yield from (f"{TMP}/nvidia-mps", f"{TMP}/krb5cc_{os.getuid()}")  # where CUDA and Kerberos look by default

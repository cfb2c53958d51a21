"""Starting a host's ranks as forks of a standby, where nothing could tell them from cold ones.

Each fork runs its script up to the import of the framework, and waits there. That is part of the host's preparation,
since a fork that gives up leaves no trace.
"""

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trainshed.agent.preparation import Prepared
from trainshed.agent.warm_process import ColdStartError, WarmProcess
from trainshed.core.plan import HostPlan, Process
from trainshed.core.sagemaker import OPT_ML
from trainshed.core.warm import WARM, Keep, Loading, StandbyPlace, cold
from trainshed.runtimes import keys, source_scan
from trainshed.runtimes.python_runtime import PythonRuntime
from trainshed.runtimes.warm import frameworks, standbys
from trainshed.system.files import is_within
from trainshed.system.paths import SERVER_VARIABLE

if TYPE_CHECKING:
    from trainshed.agent.memory_limit import MemoryLimit

_PYTHONS = ("python", "python3")
_OPTIONS = ("-u", "--")
# These choose the hooks that act while a framework loads. See `in_job`'s `startup`.
_HOOK_VALUES = ("RUNTIME", "ADDITIONS", "IMAGE_MODULES", "COMPAT", "GPU_CHECK", "LOOPBACK_ONLY")
# A standby has the hook for saves, since modules keep the `open` that they find. Each fork tells it the real paths.
_NOWHERE = {"TRAINSHED_SAVE_NOTES": os.devnull, "TRAINSHED_CHECKPOINTS": os.devnull}


class WarmRanks(NamedTuple):
    """What has come of a host's search for a standby."""

    processes: dict[int, WarmProcess]  # by rank
    start: str  # as `show` tells it
    keep: Keep | None = None  # the standby that a later job could use


def start_warm(plan: HostPlan, place: StandbyPlace, prepared: Prepared, limit: "MemoryLimit | None") -> WarmRanks:
    """Fork the ranks that can start warm."""
    ranks = {process.rank: process for process in prepared.processes if process.rank is not None}
    try:
        search = _Search(plan, place, prepared, next(iter(ranks.values())))
    except ColdStartError as obstacle:
        return WarmRanks({}, cold(str(obstacle)))
    forks: dict[int, WarmProcess] = {}
    obstacles = []
    for rank, process in ranks.items():
        try:
            forks[rank] = search.fork(process)
            if limit:
                limit.join(forks[rank].pid)
        except ColdStartError as obstacle:
            obstacles.append(obstacle)
            if obstacle.holds_for_all:
                break
    for rank, fork in list(forks.items()):
        try:
            fork.wait_for_import()
        except ColdStartError as obstacle:
            obstacles.append(obstacle)
            del forks[rank]
    return WarmRanks(forks, cold(str(obstacles[0])) if obstacles else WARM, search.keep)


class _Search:
    """Finds standbys for the ranks of one host, which all run one script."""

    def __init__(self, plan: HostPlan, place: StandbyPlace, prepared: Prepared, first: Process) -> None:
        """Raises `ColdStartError` if no standby could do."""
        self.keep: Keep | None = None
        self._plan = plan
        self._place = place
        self._prepared = prepared
        self._runtime = _sharable(prepared.runtime)
        self._python, self._options = self._interpreter(first.argv)
        script = source_scan.reach_of(os.path.abspath(first.argv[1 + len(self._options)]), os.getcwd())
        framework = frameworks.framework_of(script)
        if not framework:
            raise ColdStartError("the script imports no framework that can be kept loaded")
        if frameworks.runs_pip(script):
            raise ColdStartError("the script runs pip")
        self._framework = framework
        self._may_set = frameworks.variables_it_may_set(script, prepared.variables_of(first, plan))

    def fork(self, process: Process) -> WarmProcess:
        """A fork that has begun to run this rank's script. Raises `ColdStartError`."""
        variables = self._prepared.variables_of(process, self._plan)
        loading = self._loading(variables)
        request = {
            "first": loading.first,
            "options": self._options,
            "argv": process.argv[1 + len(self._options) :],
            "variables": variables,
            "shared_path": loading.variables["PYTHONPATH"],
            "own_names": [name for name in variables if name not in loading.variables],
            "may_set": self._may_set,
            "uses_pmi": process.uses_mpi,
        }
        found = [each for each in standbys.in_folder(Path(self._place.folder)) if each.record.key == loading.key]
        refusals = []
        for standby in sorted(found, key=lambda standby: standby.memory is None):  # first those that answer at once
            try:
                fork = WarmProcess.of(standby, request)
            except ColdStartError as refusal:
                if refusal.holds_for_all:
                    raise
                refusals.append(str(refusal))
            else:
                if fork:
                    self.keep = self.keep or Keep(standby=standby.folder.name)
                    return fork
        self.keep = self.keep or Keep(loading=loading)
        raise ColdStartError(min(refusals, key=len, default=f"no loaded {loading.first} was waiting"))  # the nearest

    def _interpreter(self, argv: list[str]) -> tuple[str, list[str]]:
        """The program that runs the script, and the options before the script's name."""
        program, *words = argv
        options = words[:1] if words[:1] and words[0] in _OPTIONS else []
        script = words[len(options) : len(options) + 1]
        path = shutil.which(program, path=self._prepared.variables["PATH"]) if program in _PYTHONS else None
        if not (path and is_within(path, self._runtime.prefix) and script and os.path.isfile(script[0])):
            raise ColdStartError("its entry point is not a Python script")
        return path, options

    def _loading(self, variables: dict[str, str]) -> Loading:
        """The standby that a process with these variables needs. It has none that name places of this job."""
        folder = os.getcwd()
        command = [self._python, *(option for option in self._options if option != "--")]
        path = variables["PYTHONPATH"].split(os.pathsep)
        shared_path = [entry for entry in path if os.path.isabs(entry) and entry != folder and not self._is_own(entry)]
        hooks = {f"TRAINSHED_{name}": variables.get(f"TRAINSHED_{name}", "") for name in _HOOK_VALUES}
        hooks["TRAINSHED_PROBE"] = variables["TRAINSHED_PROBE"] and os.devnull
        shared = {name: value for name, value in variables.items() if not self._is_own(value)}
        shared.pop(SERVER_VARIABLE, None)  # whose hook each fork installs for itself
        shared |= {**hooks, **_NOWHERE, "PYTHONPATH": os.pathsep.join(shared_path)}
        framework = self._framework
        return Loading(
            key=keys.digest(
                [self._place.surroundings, command, folder, hooks, bool(self._plan.host.gpus), framework.own]
            ),
            command=command,
            variables=shared,
            environment=self._runtime.cached_folder,
            working_folder=folder,
            first=framework.first,
            later=list(framework.later),
            own=list(framework.own),
        )

    def _is_own(self, text: str) -> bool:
        """Whether a text names a place that only this host has."""
        return OPT_ML in text or self._plan.host.folder in text


def _sharable(runtime: object) -> PythonRuntime:
    """The runtime, if it holds just what a process outside the sandbox finds in the cached environment."""
    assert isinstance(runtime, PythonRuntime)  # the supervisor offers no standbys to an image
    if runtime.projects:
        raise ColdStartError("it installs its own package first")
    if runtime.prefix != runtime.cached_folder:
        raise ColdStartError("its environment is a copy, since no overlay can be put on the cached one")
    return runtime

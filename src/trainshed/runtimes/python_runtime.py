"""The runtime that is a virtual environment on one of the machine's Pythons."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from trainshed.core import wire
from trainshed.core.plan import EnvironmentRequest
from trainshed.core.provenance import Versions
from trainshed.core.reporter import Reporter
from trainshed.core.spec import split_framework
from trainshed.runtimes import (
    additions,
    children,
    cuda_libraries,
    framework_variables,
    image_packages,
    isolation,
    pip_settings,
    usage,
)
from trainshed.runtimes.api import RunningProcess, Workspace
from trainshed.runtimes.recipe import Recipe, base_of, settle, versions_in
from trainshed.runtimes.virtual_env import GUARDED_VARIABLE, RUNTIME_VARIABLE
from trainshed.sandbox import preload
from trainshed.storage.transfers.meter import Meter
from trainshed.system import linux, paths, processes

# Each would take the interpreter, or what it installs, out of the environment.
_NOT_INHERITED = ("PYTHONHOME", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "UV_PYTHON", "UV_SYSTEM_PYTHON")
_OF_AN_OUTER_JOB = ("TRAINSHED_ADDITIONS", "TRAINSHED_IMAGE_MODULES", "TRAINSHED_SUPPLIER", "TRAINSHED_GPUS")
_TO_RUN_TRAINSHED = ("HOME", "PYTHONPATH", "PYTHONUSERBASE", "TRAINSHED_CACHE", "XDG_CACHE_HOME")
_PATH_FILES = (".pth", ".egg-link", "_finder.py")  # by which packages are installed in editable form
_LONGEST_FIRST_LINE = 1024


class PythonRuntime(Struct, frozen=True, tag=True):
    """A cached virtual environment, as one host or one model has it. `Runtime` says what the methods do."""

    request: EnvironmentRequest  # with its interpreter chosen
    base_python: str  # the real program, outside any virtual environment
    cached_folder: str
    prefix: str  # of the environment that the processes use: the cached one behind an overlay, or a layer on it
    inherited_folders: list[str]  # those of the user's own packages
    base: additions.Base | None  # what packages of AWS's image are added to, if the job has a framework
    added_folders: list[str]  # those of its additions
    guarded_folders: list[str]  # those that no overlay protects, and to which Python must refuse to write
    projects: list[str]  # the user's own packages, as arguments for pip
    mpi_library: str | None
    scratch: str
    has_namespaces: bool

    @classmethod
    def prepare(cls, request: EnvironmentRequest, workspace: Workspace, reporter: Reporter) -> Self:
        if request.is_open:
            request = settle(request, reporter)
        recipe = Recipe(request, workspace.code)
        if workspace.sandbox == preload.FEATURES:
            preload.check_python(recipe.interpreter.base_executable)
        usage.hold(recipe.environment.prefix)
        if not recipe.ready_mark.exists():
            from trainshed.runtimes import builder  # a usual job has nothing to build

            builder.build(recipe, reporter)
        base = base_of(recipe.environment.prefix, request, recipe.interpreter)
        added = additions.for_request(base, request, reporter) if base else []
        # Overlays take no time, but the first working copy of a framework does.
        with nullcontext() if workspace.sandbox.has_namespaces else Meter("Copying the environment", 0, reporter):
            own = isolation.isolate(recipe.environment, [*recipe.inherited_folders, *added], workspace)
        return cls(
            request=request,
            base_python=recipe.interpreter.base_executable,
            cached_folder=str(recipe.environment.prefix),
            prefix=str(own.environment.prefix),
            inherited_folders=recipe.inherited_folders,
            base=base,
            added_folders=added,
            guarded_folders=own.guarded_folders,
            projects=recipe.requirements.projects,
            mpi_library=_mpi_library(recipe),
            scratch=str(workspace.scratch),
            has_namespaces=workspace.sandbox.has_namespaces,
        )

    def versions(self) -> Versions:
        return versions_in(Path(self.cached_folder), self.request)

    def inherited_variables(self) -> dict[str, str]:
        """This process's own. PYTHONPATH is among them only if the job starts from the user's packages."""
        inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED + _OF_AN_OUTER_JOB}
        import_path = inherited.pop("PYTHONPATH", "")
        if import_path and self.request.inherit:
            # Relative entries start at the submitter's folder, which the processes will leave.
            entries = [os.path.abspath(entry) for entry in import_path.split(os.pathsep) if entry]
            inherited["PYTHONPATH"] = _search_path(entries)
        return inherited

    def variables(self, given: Mapping[str, str], import_path: Sequence[str | Path]) -> dict[str, str]:
        command_folders = [f"{self.prefix}/bin", f"{self.cached_folder}/bin"]
        if self.request.inherit:
            command_folders.append(os.path.dirname(self.request.python))
        last_folder = paths.IMAGE_COMMANDS if self.base else ""  # its commands stand in for those that are missing
        variables = {
            **given,
            "PATH": _search_path([*command_folders, given.get("PATH", os.defpath), last_folder]),
            "PYTHONPATH": _search_path([*import_path, given.get("PYTHONPATH", "")]),
            "VIRTUAL_ENV": self.prefix,
            "PIP_USER": "0",
            RUNTIME_VARIABLE: str(paths.JOB_RUNTIME),
        }
        if self.prefix != self.cached_folder:  # only a layer has a guard
            variables[GUARDED_VARIABLE] = os.pathsep.join(self.guarded_folders)
        variables |= self._addition_variables()
        variables |= framework_variables.for_request(self.request, variables)
        if self.request.gpu:
            variables |= cuda_libraries.variables_for(self.cached_folder, variables)
        if self.mpi_library:
            variables.setdefault("MPI4PY_LIBMPI", self.mpi_library)  # mpi4py would look only in the job's own layer
        return variables

    def needed_paths(self) -> Iterator[str]:
        yield from (self.cached_folder, self.request.python, self.base_python, *self.request.requirements)
        for folder in self.inherited_folders:
            yield folder
            yield from _path_files(folder)
        yield from pip_settings.mentioned_paths()

    def install_projects(
        self, variables: Mapping[str, str], code: str, reporter: Reporter, on_output: Callable[[str], None]
    ) -> None:
        from trainshed.runtimes import projects  # few jobs have any

        projects.install(self.projects, self._python, variables, code, reporter, on_output)

    def enter(self) -> Self:
        """With namespaces, overlays take the guard's place."""
        if not self.has_namespaces:
            return self
        scratch = Path(self.scratch, f"overlays-{os.urandom(8).hex()}")
        return replace(self, guarded_folders=isolation.cover(self.guarded_folders, scratch))

    def start(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        output: int,
        keep: Sequence[int],
        *,
        is_terminal: bool = False,
        first_step: Callable[[], None] | None = None,
    ) -> RunningProcess:
        def in_child() -> None:
            if first_step:
                first_step()
            if not self.has_namespaces:
                linux.die_with_parent()
            if is_terminal:
                processes.take_terminal(output)

        program, *arguments = argv
        return subprocess.Popen(
            [*self._command_for(program), *arguments],
            env=variables,
            pass_fds=keep,
            stdin=output if is_terminal else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            # In a PID namespace the kernel ends the process with us, and a start with no such function is quicker.
            preexec_fn=in_child if first_step or is_terminal or not self.has_namespaces else None,  # noqa: PLW1509
        )

    def reap(self, started: Sequence[RunningProcess]) -> Iterator[RunningProcess]:
        """The processes are the caller's children. So are the orphans that it has adopted, which are collected too."""
        return children.reap(started)

    @property
    def _python(self) -> str:
        return f"{self.prefix}/bin/python"

    def _addition_variables(self) -> dict[str, str]:
        """The variables by which an interpreter finds its additions, and asks for another. See `in_job`'s `supply`."""
        if not self.base:
            return {}
        command = [sys.executable, "-P", "-m", "trainshed.runtimes.addition_builder", wire.encode(self.base).decode()]
        needed = {name: os.environ[name] for name in _TO_RUN_TRAINSHED if name in os.environ}
        return {
            "TRAINSHED_ADDITIONS": _search_path(self.added_folders),
            "TRAINSHED_IMAGE_MODULES": " ".join(image_packages.modules_of(split_framework(self.base.framework)[0])),
            "TRAINSHED_SUPPLIER": json.dumps([command, needed]),
        }

    def _command_for(self, program: str) -> list[str]:
        """What to run for the first word of a process's argv."""
        if program == "python":
            return [self._python]
        if program.startswith("./"):
            with open(program, "rb") as file:
                first_line = file.readline(_LONGEST_FIRST_LINE)
            if not first_line.startswith(b"#!") and b"\0" not in first_line:
                return ["/bin/sh", program]  # what a shell does with text that has no #! line
        return [program]


def _mpi_library(recipe: Recipe) -> str | None:
    """The library of the MPICH that the requirements name, in the environment or among the inherited packages."""
    if "mpich" not in recipe.requirements.names:
        return None
    inherited_prefixes = [Path(folder).parents[2] for folder in recipe.inherited_folders]  # lib/python3.x/site-packages
    for prefix in (recipe.environment.prefix, *inherited_prefixes):
        for library in prefix.glob("lib/libmpi.*12*"):
            return str(library)
    return None


def _path_files(folder: str) -> Iterator[str]:
    """The texts of the files that add other folders to this one's packages."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith(_PATH_FILES):
                with suppress(OSError):
                    yield os.fsdecode(Path(folder, name).read_bytes())


def _search_path(entries: Sequence[str | Path]) -> str:
    """A value for PATH or PYTHONPATH, which has each entry that is not empty once."""
    return os.pathsep.join(dict.fromkeys(str(entry) for entry in entries if entry))

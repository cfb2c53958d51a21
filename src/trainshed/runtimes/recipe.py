"""Which Python an environment has, what it will hold, and so where in the cache it belongs."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trainshed.core.errors import InputError
from trainshed.core.plan import EnvironmentRequest
from trainshed.core.provenance import Package, Versions
from trainshed.core.reporter import Reporter
from trainshed.core.spec import is_python_version
from trainshed.core.text import some_of
from trainshed.runtimes import additions, interpreters, pip_settings, versions
from trainshed.runtimes.interpreters import Interpreter, version_text
from trainshed.runtimes.keys import digest
from trainshed.runtimes.presets import BUILT_FOR_TORCH, Framework
from trainshed.runtimes.python_choice import choose_python
from trainshed.runtimes.requirement_files import constraints_key
from trainshed.runtimes.requirements import Requirements
from trainshed.runtimes.virtual_env import VirtualEnv
from trainshed.system import paths

if TYPE_CHECKING:
    from trainshed.system.nvidia_driver import Driver

_LAYOUT = 1  # raise it when environments of an older Trainshed must not be used again


def _choose_recorded_python(
    request: EnvironmentRequest, exact: Versions, reporter: Reporter
) -> tuple[Interpreter, bool]:
    """As `choose_python`, for a job that has run before.

    It starts from an interpreter's packages only if that has the recorded minor version.
    """
    inherit = starts_from_users_packages(request.python, request.framework)
    if inherit:
        interpreter, _ = choose_python(request.python, request.framework, reporter)
        inherit = interpreter.version[:2] == exact.python_version[:2]
    if not inherit:
        interpreter = interpreters.find_recorded(exact.python_version, reporter)
    if interpreter.version != exact.python_version:
        reporter.say(f"The job ran on Python {exact.python}; {version_text(interpreter.version)} takes its place")
    return interpreter, inherit


def starts_from_users_packages(python: str | None, framework: str | None) -> bool:
    """Whether a job with these keys inherits an interpreter's packages."""
    if python:
        return not is_python_version(python)
    return not framework


def settle(request: EnvironmentRequest, reporter: Reporter) -> EnvironmentRequest:
    """Choose one of this machine's interpreters for an open request."""
    exact = versions.exact_of(request)
    if exact:
        interpreter, inherit = _choose_recorded_python(request, exact, reporter)
    else:
        interpreter, inherit = choose_python(request.python, request.framework, reporter)
    # A job that takes no packages from a virtual environment must not depend on it.
    python = interpreter.executable if inherit else interpreter.base_executable
    return replace(request, python=python, inherit=inherit, is_open=False)


def as_recorded(
    request: EnvironmentRequest, asked: str | None, recorded: Versions | None, reporter: Reporter
) -> EnvironmentRequest:
    """A stored request, bound to the versions that its job has recorded. `asked` is the job's `python` key."""
    request = versions.with_exact(_reopened_if_gone(request, asked, reporter), recorded)
    exact = versions.exact_of(request)
    if exact and not request.is_open and os.path.exists(request.python):
        is_replaced = interpreters.inspect(request.python).version != exact.python_version
        if is_replaced:
            return replace(request, python=request.python if request.inherit else exact.python, is_open=True)
    return request


def versions_in(prefix: Path, request: EnvironmentRequest) -> Versions:
    """What the environment that was built for a settled request holds, with its additions and what it inherits."""
    interpreter = _interpreter_of(request)
    folders = _site_folders(prefix, request, interpreter)
    base = base_of(prefix, request, interpreter)
    if base:
        folders += additions.for_request(base, request, None)
    return Versions(version_text(interpreter.version), versions.installed(folders))


def base_of(prefix: Path, request: EnvironmentRequest, interpreter: Interpreter) -> additions.Base | None:
    """The environment at `prefix`, as one that takes additions. None for a job with no framework, and so no image."""
    if not request.framework:
        return None
    folders = _site_folders(prefix, request, interpreter)
    return additions.Base(str(prefix), interpreter, request.framework, _date(request, interpreter), folders)


def _site_folders(prefix: Path, request: EnvironmentRequest, interpreter: Interpreter) -> list[str]:
    """The folders of an environment's own packages, and of those that it inherits."""
    return [str(prefix / interpreter.site_layout), *(interpreter.site_folders if request.inherit else [])]


def _date(request: EnvironmentRequest, interpreter: Interpreter) -> str | None:
    """The day as of which the framework's companions are taken. A later Python has no wheels of that day."""
    if not request.framework or request.inherit:
        return None
    framework = Framework(request.framework)
    return framework.era.date if interpreter.version[:2] <= framework.pythons[1] else None


def _reopened_if_gone(request: EnvironmentRequest, asked: str | None, reporter: Reporter) -> EnvironmentRequest:
    """A stored request, left open again if its interpreter is gone and the job's `python` key did not name that one."""
    is_named = asked and not is_python_version(asked)
    if request.is_open or is_named or os.path.exists(request.python):
        return request
    if request.inherit:
        reporter.warn(
            f"{request.python} is gone, so the job starts from the packages of the python3 that is on PATH now"
        )
    elif interpreters.last_inspected(request.python):
        return request  # its base is known, and so is the environment that was built on that
    return replace(request, python=asked or "", is_open=True)


def _interpreter_of(request: EnvironmentRequest) -> Interpreter:
    """The interpreter of a settled request, which may have been deleted since."""
    if os.path.exists(request.python):
        return interpreters.inspect(request.python)
    if request.inherit:
        raise InputError(
            f"The job starts from the packages of {request.python}, which is gone."
            " Make that environment again, or give `serve` and `predict` another with --python."
        )
    return interpreters.replacement_for(request.python)


def _pips_constraints() -> list[object]:
    """The content of the constraints files that pip's settings name."""
    return [constraints_key(Path(place)) for place in pip_settings.read().constraints]


def _gpu_driver() -> "Driver | None":
    from trainshed.runtimes import gpu_builds  # a job with no GPU does without

    return gpu_builds.this_machine()


class Recipe:
    """A settled request, read in full, with the cached environment that belongs to it and may not be built yet.

    Making one needs no network and as a rule starts no process, which is what makes a usual job quick.
    """

    def __init__(self, request: EnvironmentRequest, code: Path) -> None:
        self.request = request
        self.interpreter = _interpreter_of(request)
        self.framework = Framework(request.framework) if request.framework else None
        self.date = _date(request, self.interpreter)
        exact = versions.exact_of(request)
        self.exact = versions.binding(exact.packages) if exact else {}  # the packages that it must hold
        self.requirements = Requirements(request.requirements, code, request.provided)
        self.requirements.add(self._built_for_torch())
        self.inherited_folders = self.interpreter.site_folders if request.inherit else []
        self.inherits_pip = any(os.path.isdir(f"{folder}/pip") for folder in self.inherited_folders)
        self.adds_keras2 = bool(request.compat) and not (self.framework and self.framework.has_keras2)
        self.installs = bool(self.framework or self.requirements.lines or request.compat)
        self.driver = _gpu_driver() if request.gpu and self.installs else None  # which its builds must suit
        self.environment = self._cached_as(self._key())
        if self.exact and not self._fits(self.environment) and not self._lacks_only_additions():
            self.installs = True
            self.environment = self._exact_environment()
        self.ready_mark = self.environment.prefix / paths.READY_MARK

    @property
    def title(self) -> str:
        """What the environment holds, in a few words."""
        names = sorted(self.requirements.names - {""})
        wanted = [self.request.framework] if self.request.framework else []
        return some_of([f"Python {version_text(self.interpreter.version)}", *wanted, *names], 6)

    def unmet(self, environment: VirtualEnv) -> dict[str, Package]:
        """The exact packages that an environment lacks."""
        return versions.unmet(self.exact, versions.installed([environment.site, *self.inherited_folders]))

    def _fits(self, environment: VirtualEnv) -> bool:
        """Whether an environment is built, and holds all the exact packages."""
        return (environment.prefix / paths.READY_MARK).exists() and not self.unmet(environment)

    def _lacks_only_additions(self) -> bool:
        """Whether the ordinary environment is built, and an addition can bring the exact packages that it lacks."""
        if not self.framework or not (self.environment.prefix / paths.READY_MARK).exists():
            return False
        present = versions.installed([self.environment.site, *self.inherited_folders])
        unmet = versions.unmet(self.exact, present)
        return not any(name in present or package.origin for name, package in unmet.items())

    def _built_for_torch(self) -> list[str]:
        """The imported packages that decide which build of PyTorch a job without a GPU can have."""
        if self.request.gpu or self.request.inherit:
            return []
        names = [name for name in BUILT_FOR_TORCH if name in self.request.imports]
        return [
            name for name in names if name not in self.requirements.names and (name in self.exact or not self.exact)
        ]

    def _exact_environment(self) -> VirtualEnv:
        """The environment for the exact packages. The ordinary one may have been filled with newer versions."""
        exact_key = [(name, str(package)) for name, package in self.exact.items()]
        own = self._cached_as(digest([self._key(), exact_key]))
        is_all_from_an_index = not any(package.origin for package in self.exact.values())
        if self._fits(own) or self.requirements.lines or not is_all_from_an_index:
            return own
        # Names and versions say all, as for an archive whose job is gone, so that job's environment will do.
        for prefix in sorted(paths.environments().glob(self._cached_as("*").prefix.name)):
            other = VirtualEnv(prefix, self.interpreter)
            if other.is_made_from(self.inherited_folders) and self._fits(other) and self._holds_no_more(other):
                return other
        return own

    def _holds_no_more(self, environment: VirtualEnv) -> bool:
        """Whether an environment holds nothing but exact packages."""
        held = versions.binding(versions.installed([environment.site]))
        return held.items() <= self.exact.items()

    def _cached_as(self, key: str) -> VirtualEnv:
        """The environment that has this key in the cache."""
        label = self.framework.name if self.framework else "python"
        folder = f"{label}-{version_text(self.interpreter.version[:2])}-{key}"
        return VirtualEnv(paths.environments() / folder, self.interpreter)

    def _key(self) -> str:
        """A digest of all that decides the content. The index is left out, so a new network needs no new build."""
        return digest(
            [
                _LAYOUT,
                self.interpreter.base_executable,
                self.interpreter.version,
                self.inherited_folders,
                versions.records(self.inherited_folders) if self.installs else self.inherits_pip,
                self._framework_key(),
                self.requirements.key,
                "keras2" if self.adds_keras2 else None,
                self.installs and _pips_constraints(),
                *self._driver_key(),
            ]
        )

    def _driver_key(self) -> list[object]:
        """What the GPUs add to the key. With no framework, that is nothing unless they hold the newest builds back."""
        if not self.driver:
            return []
        from trainshed.runtimes import gpu_builds

        if not self.framework and gpu_builds.runs_the_newest(self.driver):
            return []
        return gpu_builds.key(self.driver)

    def _framework_key(self) -> list[object] | None:
        """What the framework adds to the key."""
        if not self.framework:
            return None
        key: list[object] = [self.request.framework, self.framework.basics, self.request.gpu]
        if self.date:
            key += [self.date, self.framework.era.versions]
        return key

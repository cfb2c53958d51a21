"""What an environment will hold, and so where in the cache it belongs."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from trainshed.core.errors import InputError
from trainshed.core.plan import EnvironmentRequest
from trainshed.core.provenance import Package, Versions
from trainshed.core.spec import is_python_version
from trainshed.core.text import some_of
from trainshed.runtimes import interpreters, versions
from trainshed.runtimes.interpreters import OLDEST, Interpreter, version_text
from trainshed.runtimes.keys import digest
from trainshed.runtimes.presets import Framework
from trainshed.runtimes.requirements import Requirements, constraints_key
from trainshed.runtimes.virtual_env import VirtualEnv
from trainshed.system import paths

_LAYOUT = 1  # raise it when environments of an older Trainshed must not be used again


def _choose_python(python: str | None, framework: str | None, say: Callable[[str], None]) -> tuple[Interpreter, bool]:
    """The job's interpreter, and whether the job starts from its packages."""
    if python and is_python_version(python):
        wanted = tuple(int(part) for part in python.split(".") if part)
        _require_supported(wanted if len(wanted) > 1 else (*wanted, OLDEST[1]), "The job asks for")

        def matches(version: tuple[int, ...]) -> bool:
            return version >= OLDEST and all(a == b for a, b in zip(version, wanted, strict=False))

        return interpreters.find(wanted, matches, say), False
    if framework and not python:
        oldest, newest = Framework(framework).pythons
        return interpreters.find(newest, lambda version: oldest <= version[:2] <= newest, say), False
    interpreter = interpreters.named(python) if python else interpreters.default()
    _require_supported(interpreter.version, f"{interpreter.executable} is")
    return interpreter, True


def _choose_recorded_python(
    request: EnvironmentRequest, exact: Versions, say: Callable[[str], None]
) -> tuple[Interpreter, bool]:
    """As `_choose_python`. An interpreter whose packages the job would start from must be of the recorded kind."""
    inherit = starts_from_users_packages(request.python, request.framework)
    if inherit:
        interpreter, _ = _choose_python(request.python, request.framework, say)
        inherit = interpreter.version[:2] == exact.python_version[:2]
    if not inherit:
        interpreter = interpreters.find_recorded(exact.python_version, say)
    if interpreter.version != exact.python_version:
        say(f"The job ran on Python {exact.python}; {version_text(interpreter.version)} takes its place")
    return interpreter, inherit


def starts_from_users_packages(python: str | None, framework: str | None) -> bool:
    """Whether a job with these keys inherits an interpreter's packages."""
    return not is_python_version(python) if python else not framework


def settle(request: EnvironmentRequest, say: Callable[[str], None]) -> EnvironmentRequest:
    """An open request, with one of this machine's interpreters."""
    if exact := versions.exact_of(request):
        interpreter, inherit = _choose_recorded_python(request, exact, say)
    else:
        interpreter, inherit = _choose_python(request.python, request.framework, say)
    # A job that takes no packages from a virtual environment must not depend on it.
    python = interpreter.executable if inherit else interpreter.base_executable
    return replace(request, python=python, inherit=inherit, is_open=False)


def as_recorded(
    request: EnvironmentRequest, asked: str | None, recorded: Versions | None, warn: Callable[[str], None]
) -> EnvironmentRequest:
    """A stored request, bound to the versions that its job has recorded. `asked` is the job's `python` key."""
    request = versions.with_exact(_reopened_if_gone(request, asked, warn), recorded)
    exact = versions.exact_of(request)
    if exact and not request.is_open and os.path.exists(request.python):
        is_replaced = interpreters.inspect(request.python).version != exact.python_version
        if is_replaced:
            return replace(request, python=request.python if request.inherit else exact.python, is_open=True)
    return request


def versions_in(prefix: Path, request: EnvironmentRequest) -> Versions:
    """What the environment that was built for a settled request holds, with the packages that it inherits."""
    interpreter = _interpreter_of(request)
    folders = [str(prefix / interpreter.site_layout), *(interpreter.site_folders if request.inherit else [])]
    return Versions(version_text(interpreter.version), versions.installed(folders))


def _reopened_if_gone(
    request: EnvironmentRequest, asked: str | None, warn: Callable[[str], None]
) -> EnvironmentRequest:
    """A stored request, left open again if its interpreter is gone and the job's `python` key did not name that one."""
    is_named = asked and not is_python_version(asked)
    if request.is_open or is_named or os.path.exists(request.python):
        return request
    if request.inherit:
        warn(f"{request.python} is gone, so the job starts from the packages of the python3 that is on PATH now")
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


def _require_supported(version: tuple[int, ...], subject: str) -> None:
    if version < OLDEST:
        raise InputError(f"{subject} Python {version_text(version)}; jobs need {version_text(OLDEST)} or newer.")


def _pips_constraints() -> list[object]:
    from trainshed.runtimes import pip_settings

    return [constraints_key(Path(place)) for place in pip_settings.read().constraints]


class Recipe:
    """Making one needs no network and starts no process, which is what makes a warm job quick."""

    def __init__(self, request: EnvironmentRequest, code: Path) -> None:
        self.request = request
        self.interpreter = _interpreter_of(request)
        self.framework = Framework(request.framework) if request.framework else None
        self.requirements = Requirements(request.requirements, code, request.provided)
        self.inherited_folders = self.interpreter.site_folders if request.inherit else []
        self.inherits_pip = any(os.path.isdir(f"{folder}/pip") for folder in self.inherited_folders)
        self.adds_keras2 = bool(request.compat) and not (self.framework and self.framework.has_keras2)
        self.installs = bool(self.framework or self.requirements.lines or request.compat)
        exact = versions.exact_of(request)
        self.exact = versions.binding(exact.packages) if exact else {}  # the packages that it must hold
        self.environment = self._cached_as(self._key())
        if self.exact and not self._fits(self.environment):
            self.installs = True
            self.environment = self._exact_environment()
        self.ready_mark = self.environment.prefix / paths.READY_MARK

    @property
    def title(self) -> str:
        names = sorted(self.requirements.names - {""})
        wanted = [self.request.framework] if self.request.framework else []
        return some_of([f"Python {version_text(self.interpreter.version)}", *wanted, *names], 6)

    def unmet(self, environment: VirtualEnv) -> dict[str, Package]:
        """The exact packages that an environment lacks."""
        return versions.unmet(self.exact, versions.installed([environment.site, *self.inherited_folders]))

    def _fits(self, environment: VirtualEnv) -> bool:
        return (environment.prefix / paths.READY_MARK).exists() and not self.unmet(environment)

    def _exact_environment(self) -> VirtualEnv:
        """One apart from the request's ordinary environment, which a new job may have filled with newer versions."""
        own = self._cached_as(digest([self._key(), [(name, str(package)) for name, package in self.exact.items()]]))
        if self._fits(own) or self.requirements.lines or any(package.origin for package in self.exact.values()):
            return own
        # Names and versions say all, as for an archive whose job is gone, so that job's environment will do.
        for prefix in sorted(paths.environments().glob(self._cached_as("*").prefix.name)):
            other = VirtualEnv(prefix, self.interpreter)
            if other.is_made_from(self.inherited_folders) and self._fits(other) and self._holds_no_more(other):
                return other
        return own

    def _holds_no_more(self, environment: VirtualEnv) -> bool:
        held = versions.binding(versions.installed([environment.site]))
        return held.items() <= self.exact.items()

    def _cached_as(self, key: str) -> VirtualEnv:
        label = self.framework.name if self.framework else "python"
        folder = f"{label}-{version_text(self.interpreter.version[:2])}-{key}"
        return VirtualEnv(paths.environments() / folder, self.interpreter)

    def _key(self) -> str:
        # The index is not part of the key: a built environment stays usable when the network changes.
        return digest(
            [
                _LAYOUT,
                self.interpreter.base_executable,
                self.interpreter.version,
                self.inherited_folders,
                self._inherited_distributions() if self.installs else self.inherits_pip,
                self.framework and [self.request.framework, self.framework.basics, self.request.gpu],
                self.requirements.key,
                "keras2" if self.adds_keras2 else None,
                self.installs and _pips_constraints(),
            ]
        )

    def _inherited_distributions(self) -> list[str]:
        """What is installed on top depends on what lies below."""
        names = []
        for folder in self.inherited_folders:
            with suppress(OSError):
                names += sorted(name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))
        return names

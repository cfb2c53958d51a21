"""Which of this machine's Pythons goes with a job's keys `python` and `framework`."""

from trainshed.core.errors import InputError, UnavailableError
from trainshed.core.reporter import Reporter
from trainshed.core.spec import is_python_version
from trainshed.runtimes import interpreters
from trainshed.runtimes.interpreters import OLDEST, Interpreter, Version, version_text
from trainshed.runtimes.presets import Framework


def choose_python(python: str | None, framework: str | None, reporter: Reporter) -> tuple[Interpreter, bool]:
    """The job's interpreter, and whether the job starts from its packages."""
    if python and is_python_version(python):
        wanted = tuple(int(part) for part in python.split(".") if part)
        _require_supported(wanted if len(wanted) > 1 else (*wanted, OLDEST[1]), "The job asks for")

        def matches(version: Version) -> bool:
            return version >= OLDEST and all(its == asked for its, asked in zip(version, wanted, strict=False))

        return interpreters.find(wanted, matches, reporter), False
    if framework and not python:
        return _python_for(Framework(framework), reporter), False
    interpreter = interpreters.named(python) if python else interpreters.default()
    _require_supported(interpreter.version, f"{interpreter.executable} is")
    return interpreter, True


def _python_for(framework: Framework, reporter: Reporter) -> Interpreter:
    """A Python of the framework's time, or else a newer one that its wheels suit."""
    oldest, newest = framework.pythons
    try:
        return interpreters.find(newest, lambda version: oldest <= version[:2] <= newest, reporter)
    except UnavailableError:
        fallback = (3, framework.preset.fallback_python)
        for interpreter in interpreters.installed(lambda version: oldest <= version[:2] <= fallback):
            return interpreter
        raise


def _require_supported(version: Version, subject: str) -> None:
    if version < OLDEST:
        raise InputError(f"{subject} Python {version_text(version)}; jobs need {version_text(OLDEST)} or newer.")

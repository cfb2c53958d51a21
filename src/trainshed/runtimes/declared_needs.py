"""What a script's inline metadata (PEP 723), or its project's uv.lock, says that it needs."""

import re
from pathlib import Path

from msgspec import Struct, ValidationError, convert, field
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from trainshed.core.errors import InputError, did_you_mean
from trainshed.core.reporter import Reporter
from trainshed.runtimes import interpreters
from trainshed.runtimes.interpreters import OLDEST, Version, version_text
from trainshed.runtimes.presets import Framework
from trainshed.runtimes.uv_locks import LOCK, tables_of
from trainshed.system.files import read_text
from trainshed.system.job_files import parse_toml

_START = "# /// script"
_END = "# ///"
_KEYS = ("dependencies", "requires-python", "tool")
_NEWEST_PYTHON = (3, 14)  # that is downloaded
_LATE_PATCH = 99
# With these ignored, a package of the same name would come from somewhere else.
_UV_SOURCES = ("sources", "index", "index-url", "extra-index-url", "find-links")


class Needs(Struct, frozen=True):
    """The packages and the Python that one file declares."""

    file: str
    lines: list[str]  # of a requirements file
    pythons: SpecifierSet


class _Metadata(Struct):
    dependencies: list[str] = []
    requires_python: str = field(name="requires-python", default="")
    tool: dict[str, dict[str, object]] = {}


def of_script(script: Path, reporter: Reporter) -> Needs | None:
    """The needs in a script's `# /// script` block, if it has one."""
    subject = f"The inline metadata of {script.name}"
    block = _block(read_text(script).splitlines(), subject)
    if block is None:
        return None
    try:
        table = parse_toml(block)
        metadata = convert(table, _Metadata)
    except (ValueError, ValidationError) as error:
        raise InputError(f"{subject} is not valid: {error}.") from None
    for key in sorted(table.keys() - set(_KEYS)):
        raise InputError(f'{subject} has the unknown key "{key}".{did_you_mean(key, _KEYS)}')
    for key in metadata.tool.get("uv", {}):
        if key in _UV_SOURCES:
            raise InputError(
                f"{subject} has tool.uv.{key}, which Trainshed does not read. Give the package's address among"
                " the dependencies, or the index in requirements.txt."
            )
        reporter.warn(f"{subject} has tool.uv.{key}, which has no effect here")
    lines = [_requirement(line, subject) for line in metadata.dependencies]
    return Needs(script.name, lines, _pythons(metadata.requires_python, subject))


def of_project(folder: Path) -> Needs:
    """The needs of the project whose uv.lock is in this folder."""
    return Needs(LOCK, [f"-r {LOCK}"], _pythons(tables_of(folder / LOCK).get("requires-python", ""), LOCK))


def python_for(needs: Needs, framework: str | None, reporter: Reporter) -> str | None:
    """The version for a job with no `python` key. None if the Python that it gets anyway will do."""
    oldest, newest = Framework(framework).pythons if framework else (OLDEST, _NEWEST_PYTHON)

    def suits_framework(version: Version) -> bool:
        return oldest <= version[:2] and (not framework or version[:2] <= newest)

    def is_allowed(version: Version) -> bool:
        return suits_framework(version) and version_text(version) in needs.pythons

    usual = next(interpreters.installed(suits_framework), None) if framework else interpreters.default()
    if usual and is_allowed(usual.version):
        return None
    minors = [(3, minor) for minor in range(oldest[1], newest[1] + 1)]
    possible = [minor for minor in minors if any(is_allowed((*minor, patch)) for patch in range(_LATE_PATCH))]
    installed = next(interpreters.installed(is_allowed), None)
    if not installed and not possible:
        raise InputError(
            f"{needs.file} requires Python {needs.pythons}, and {framework or 'Trainshed'} runs on"
            f" {version_text(oldest)} to {version_text(newest)}. Name the one to use with --python."
        )
    chosen = version_text(installed.version if installed else possible[-1])
    reporter.say(f"{needs.file} requires Python {needs.pythons}, so the job runs on {chosen}")
    return chosen


def _block(lines: list[str], subject: str) -> str | None:
    """The TOML in the block of comments that holds a script's metadata."""
    lines = [line.rstrip() for line in lines]
    if _START not in lines:
        return None
    comments: list[str] = []
    for line in lines[lines.index(_START) + 1 :]:
        if line and not line.startswith("#"):
            break
        if line == _END:
            return "\n".join(comments)
        comments.append(re.sub(r"^# ?", "", line))
    raise InputError(f'{subject} begins with "{_START}", but its comments do not end with "{_END}".')


def _requirement(line: str, subject: str) -> str:
    try:
        return str(Requirement(line))
    except InvalidRequirement:
        raise InputError(f"{subject} has {line!r} among its dependencies, which is not a requirement.") from None


def _pythons(text: object, subject: str) -> SpecifierSet:
    try:
        return SpecifierSet(str(text))
    except InvalidSpecifier:
        raise InputError(f'{subject} has requires-python = {text!r}. Write it like ">=3.11".') from None

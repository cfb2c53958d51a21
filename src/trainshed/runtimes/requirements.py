"""A job's requirements, flattened into lines that uv can read from anywhere, and a key for the cache.

`packaging` is not used here. It reads neither pip's options nor paths, which are all that this module looks for, and
every job would pay for its import. The requirements proper go to uv as they are.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from trainshed.core.errors import InputError
from trainshed.core.provenance import EXACT
from trainshed.core.sagemaker import OPT_ML
from trainshed.runtimes.keys import content_digest
from trainshed.runtimes.requirement_files import (
    OPTION,
    check_depth,
    constraints_key,
    logical_lines,
    read,
    with_variables,
)
from trainshed.system.job_files import parse_toml

CHANNELS = f"{OPT_ML}/input/data/"

# An option that is one of pip's settings.
_SETTING = r"(?P<name>-i|--index-url|--trusted-host|--pre$|--no-binary|--only-binary)[\s=]*(?P<value>\S*)"
# A requirement that may be a path: "NAME @ " and "file://" if any, the path, its extras, and its marker.
_LOCAL = r"(?:[\w.\[\],-]+\s*@\s*)?(?:file:(?://)?)?(?P<path>[^\[;]+?)(?P<extras>\[[^]]*\])?(?P<marker>\s*;.*)?"
# pip passes over these where they follow a requirement.
_TRAILING = r"\s+(?:-[fi]|--(?:extra-)?index-url|--find-links|--(?:no|only)-binary|--trusted-host)[\s=]+\S+|\s+--pre\b"
# A path as a job or a served model sees it, in the code's folder or in the model's.
_IN_JOB = rf"(?:file:(?://)?)?{OPT_ML}/(?P<place>code|model)(?:/+(?P<rest>.*))?"
_QUOTES = "\"'"
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_PROJECT_FILES = ("setup.py", "setup.cfg", "pyproject.toml")


def canonical(name: str) -> str:
    """A distribution's name in the form by which it is compared (PEP 503)."""
    return re.sub(r"[-_.]+", "-", name).lower()


def name_of(requirement: str) -> str:
    """The canonical name with which a line begins. Empty for an option."""
    found = re.match(r"[A-Za-z0-9][\w.-]*", requirement)
    return canonical(found[0]) if found else ""


class Requirements:
    """The lines of a job's requirements, with the files that they include.

    Paths start at `code`, which differs from job to job, so the key holds content and never a path.
    """

    def __init__(self, lines: Iterable[str], code: Path, provided: Iterable[str] = ()) -> None:
        self.lines: list[str] = []  # for uv
        self.key: list[str] = []  # changes when what the lines install may
        self.projects: list[str] = []  # the user's own packages, and lines with channels: installed in each job
        self.project_files: list[Path] = []  # where those list their dependencies, which are cached
        self.skipped: list[str] = []  # the `provided` distributions that were asked for
        self.settings: list[tuple[str, str]] = []  # pip's, which uv would read otherwise, or not at all
        self._code = code
        self._provided = set(provided)
        self._included: set[Path] = set()
        self._depth = 0  # of files that include each other
        self._add_all((line for line in lines if not line.startswith(EXACT)), code)

    @property
    def names(self) -> set[str]:
        """The distributions that the lines name, and "" if any is an option."""
        return set(map(name_of, self.lines))

    def add(self, requirements: Iterable[str]) -> None:
        """Add plain requirements after the job's own."""
        for line in requirements:
            self._keep(line)

    def _add_all(self, lines: Iterable[str], folder: Path) -> None:
        """Add the lines of one file, whose options' paths start at `folder`."""
        logical = list(logical_lines(lines))
        # Where a file finds its packages in a channel, its other lines depend on that.
        finds_in_channel = self._depth and any(line.startswith("-") and CHANNELS in line for line in logical)
        for line in logical:
            option = re.fullmatch(OPTION, line)
            setting = re.fullmatch(_SETTING, line)
            if CHANNELS in line or (finds_in_channel and name_of(line) not in self._provided):
                self.projects.append(line)
            elif option:
                self._add_option(option["name"].lstrip("-")[0], option["value"].strip(_QUOTES), folder)
            elif setting:
                self._add_setting(setting["name"], setting["value"])
            elif line.startswith("-"):
                self._keep(line)
            else:
                self._add_requirement(re.sub(_TRAILING, "", line), folder)

    def _add_setting(self, option: str, value: str) -> None:
        name = "index-url" if option == "-i" else option.removeprefix("--")
        self.settings.append((name, with_variables(value.strip(_QUOTES)) or "true"))
        self.key.append(f"{name} = {value}")

    def _add_option(self, letter: str, value: str, folder: Path) -> None:
        """Add -e, -f, -c or -r. Their long forms begin with the same letters."""
        if letter == "e":
            self._add_requirement(value if "://" in value else _as_pip_path(value), folder)
        elif re.fullmatch(_IN_JOB, value):
            self._add_option(letter, self._from_code(value, folder), self._code)
        elif "://" in value or "${" in value:
            self._keep(f"-{letter} {value}")
        elif letter == "f":
            self._add_find_links(folder / value)
        elif letter == "c":
            path = _existing(folder / value, value)
            self._keep(f"-c {path.as_uri()}", key=f"-c {constraints_key(path)}")
        else:
            self._include(_existing(folder / value, value))

    def _add_find_links(self, links: Path) -> None:
        if os.path.exists(links):
            listing = sorted((path.name, path.stat().st_size) for path in links.glob("*") if path.exists())
            self._keep(f"-f {links.resolve().as_uri()}", key=f"-f {listing}")

    def _include(self, path: Path) -> None:
        """Add the lines of another requirements file, once."""
        if path in self._included:
            return
        self._included.add(path)
        check_depth(path, self._depth)
        self._depth += 1
        if path.name == "uv.lock":
            from trainshed.runtimes import uv_locks  # few jobs have one

            lines = uv_locks.requirement_lines(path.parent)
        else:
            lines = read(path).splitlines()
        self._add_all(lines, path.parent)
        self._depth -= 1

    def _add_requirement(self, line: str, folder: Path) -> None:
        local = re.fullmatch(_LOCAL, re.sub(r"#(egg|subdirectory)=[\w.-]+", "", line))
        if local and _is_path(local["path"]):
            name = unquote(local["path"]) if "file:" in line else local["path"]
            self._add_local(self._from_code(name, folder), local["extras"] or "", local["marker"] or "")
        elif name_of(line) in self._provided:
            self.skipped.append(name_of(line))
        else:
            self._keep(line)

    def _from_code(self, path: str, folder: Path) -> str:
        """A path in /opt/ml as one from the code's folder. A model's requirements lie in its `folder` named code."""
        in_job = re.fullmatch(_IN_JOB, path)
        if not in_job:
            return path
        if in_job["place"] == "code":
            return f"./{in_job['rest'] or ''}"
        return _as_pip_path(os.path.relpath(folder.parent / (in_job["rest"] or ""), self._code.resolve()))

    def _add_local(self, name: str, extras: str, marker: str) -> None:
        """Add a requirement that is a file or a folder in the job's code."""
        path = _existing(self._code / name, name)
        if path.is_dir():
            self._add_project(path, _as_pip_path(name) + extras + marker)
        elif path.is_file():
            rest = f"{extras} {marker}"
            self._keep(path.as_uri() + rest, key=f"{path.name} {content_digest(path)}{rest}")
        else:
            raise InputError(f'The requirements name "{name}", which is neither a file nor a folder.')

    def _add_project(self, folder: Path, argument: str) -> None:
        """Add one of the user's own packages, which pip will be given as `argument`, and the tools that build it."""
        settings = folder / "pyproject.toml"
        try:
            tables = parse_toml(read(settings)) if settings.is_file() else {}
        except ValueError as error:
            raise InputError(f"The pyproject.toml in {argument} is not valid TOML: {error}.") from None
        if not tables and not (folder / "setup.py").is_file():
            raise InputError(f"The requirement {argument} is a folder with no setup.py or pyproject.toml.")
        for tool in tables.get("build-system", {}).get("requires", ["setuptools", "wheel"]):
            self._keep(tool)
        self.projects.append(argument)
        self.project_files.append(settings if "project" in tables else folder / "setup.py")
        self.key += [content_digest(folder / name) for name in _PROJECT_FILES if (folder / name).is_file()]

    def _keep(self, line: str, key: str | None = None) -> None:
        """Pass a line on to uv. `key` stands for it in the cache's key, if it holds a path."""
        if re.search(r"[\ud800-\udfff]", line):
            raise InputError(f"The requirement {line!r} is not valid UTF-8.")
        self.lines.append(line)
        self.key.append(key or line)


def _is_path(text: str) -> bool:
    if ":" in text or "${" in text:
        return False
    return text.startswith(".") or "/" in text or text.endswith(_ARCHIVES)


def _as_pip_path(path: str) -> str:
    """A path in a form that cannot be taken for a distribution's name."""
    return path if path.startswith((".", "/")) else f"./{path}"


def _existing(path: Path, written: str) -> Path:
    """The real path of what the requirements name as `written`. Raises `InputError` if it is missing."""
    if not os.path.exists(path):
        raise InputError(
            f'The requirements name "{written}", which is not in the job\'s code.'
            " It must lie inside source_dir, and no ignore file may name it."
        )
    return path.resolve()

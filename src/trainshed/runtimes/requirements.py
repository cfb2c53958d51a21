"""A job's requirements, flattened into lines that uv can read from anywhere, and a key for the cache.

`packaging` is not used here. It reads neither pip's options nor paths, which are all that this module looks for, and
every warm job would pay for its import. The requirements proper go to uv as they are.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from trainshed.core.errors import InputError, explain
from trainshed.core.nesting import MAX_DEPTH
from trainshed.core.provenance import EXACT
from trainshed.runtimes.keys import content_digest
from trainshed.system.files import read_text, require_regular_file
from trainshed.system.job_files import parse_toml

# An option that names a file, a folder or an address.
_OPTION = r"(?P<name>-[rcfe]|--requirement|--constraint|--find-links|--editable)[\s=]*(?P<value>.+)"
# An option that is one of pip's settings.
_SETTING = r"(?P<name>-i|--index-url|--trusted-host|--pre$|--no-binary|--only-binary)[\s=]*(?P<value>\S*)"
# A requirement that may be a path: "NAME @ " and "file://" if any, the path, its extras, and its marker.
_LOCAL = r"(?:[\w.\[\],-]+\s*@\s*)?(?:file:(?://)?)?(?P<path>[^\[;]+?)(?P<extras>\[[^]]*\])?(?P<marker>\s*;.*)?"
# pip passes over these where they follow a requirement.
_TRAILING = r"\s+(?:-[fi]|--(?:extra-)?index-url|--find-links|--(?:no|only)-binary|--trusted-host)[\s=]+\S+|\s+--pre\b"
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


def with_variables(text: str) -> str:
    """The text with each ${NAME} replaced by that variable's value, as pip and uv do."""
    return re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], name[0]), text)


def constraints_key(path: Path, outer: tuple[Path, ...] = ()) -> list[object]:
    """The content of a constraints file and of those that it includes. `outer` are those that include it."""
    if not os.path.isfile(path) or path.resolve() in outer:
        return []
    _check_depth(path, len(outer))
    lines = list(_logical_lines(_read(path).splitlines()))
    key: list[object] = [lines]
    for line in lines:
        option = re.fullmatch(_OPTION, line)
        if option:
            key.append(constraints_key(path.parent / option["value"], (*outer, path.resolve())))
    return key


class Requirements:
    """The lines of a job's requirements, with the files that they include.

    Paths start at `code`, which differs from job to job, so the key holds content and never a path.
    """

    def __init__(self, lines: Iterable[str], code: Path, provided: Iterable[str] = ()) -> None:
        self.lines: list[str] = []  # for uv
        self.key: list[str] = []  # changes when what the lines install may
        self.projects: list[str] = []  # the user's own packages: installed in each job, since they change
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
        for line in _logical_lines(lines):
            option = re.fullmatch(_OPTION, line)
            setting = re.fullmatch(_SETTING, line)
            if option:
                self._add_option(option["name"].lstrip("-")[0], option["value"].strip(_QUOTES), folder)
            elif setting:
                self._add_setting(setting["name"], setting["value"])
            elif line.startswith("-"):
                self._keep(line)
            else:
                self._add_requirement(re.sub(_TRAILING, "", line))

    def _add_setting(self, option: str, value: str) -> None:
        name = "index-url" if option == "-i" else option.removeprefix("--")
        self.settings.append((name, with_variables(value.strip(_QUOTES)) or "true"))
        self.key.append(f"{name} = {value}")

    def _add_option(self, letter: str, value: str, folder: Path) -> None:
        """Add -e, -f, -c or -r. Their long forms begin with the same letters."""
        if letter == "e":
            self._add_requirement(value if "://" in value else _as_pip_path(value))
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
        _check_depth(path, self._depth)
        self._depth += 1
        self._add_all(_read(path).splitlines(), path.parent)
        self._depth -= 1

    def _add_requirement(self, line: str) -> None:
        local = re.fullmatch(_LOCAL, re.sub(r"#(egg|subdirectory)=[\w.-]+", "", line))
        if local and _is_path(local["path"]):
            name = unquote(local["path"]) if "file:" in line else local["path"]
            self._add_local(name, local["extras"] or "", local["marker"] or "")
        elif name_of(line) in self._provided:
            self.skipped.append(name_of(line))
        else:
            self._keep(line)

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
            tables = parse_toml(_read(settings)) if settings.is_file() else {}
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


def _read(path: Path) -> str:
    try:
        require_regular_file(path)
        text = read_text(path)
    except OSError as error:
        raise InputError(f"Cannot read the requirements: {explain(error)}") from None
    if "\0" in text:
        raise InputError(f"Cannot read the requirements: {path.name} is not text.")
    return text


def _check_depth(path: Path, depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise InputError(f"The requirements include each other more than {MAX_DEPTH} files deep, at {path.name}.")


def _logical_lines(lines: Iterable[str]) -> Iterator[str]:
    """The lines without comments and blank ones, joined where they end in a backslash, and with their variables."""
    text = "\n".join(lines).replace("\u00a0", " ").replace("\ufeff", "")
    text = re.sub(r"(^|\s)#.*", r"\1", text)
    text = re.sub(r"\\[ \t]*\n", " ", text)
    text = re.sub(r"[^\S\n]{100,}", " ", text)  # our patterns take quadratic time on a run of blanks
    for line in map(str.strip, text.splitlines()):
        if "://" in line:
            yield line  # a variable in a URL is likely a password, which uv fills in and we must not write down
        elif line:
            yield with_variables(line)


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

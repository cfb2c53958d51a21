"""A job's requirements, flattened into lines that uv can read from anywhere, and a key for the cache."""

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

_OPTION = r"(-[rcfe]|--requirement|--constraint|--find-links|--editable)[\s=]*(.+)"
_LOCAL = r"(?:[\w.\[\],-]+\s*@\s*)?(?:file:(?://)?)?(?P<path>[^\[;]+?)(?P<extras>\[[^]]*\])?(?P<marker>\s*;.*)?"
_SETTING = r"(-i|--index-url|--trusted-host|--pre$|--no-binary|--only-binary)[\s=]*(\S*)"
# pip passes over these where they follow a requirement.
_TRAILING = r"\s+(?:-[fi]|--(?:extra-)?index-url|--find-links|--(?:no|only)-binary|--trusted-host)[\s=]+\S+|\s+--pre\b"
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_PROJECT_FILES = ("setup.py", "setup.cfg", "pyproject.toml")


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_of(requirement: str) -> str:
    found = re.match(r"[A-Za-z0-9][\w.-]*", requirement)
    return canonical(found[0]) if found else ""


def constraints_key(path: Path, outer: tuple[Path, ...] = ()) -> list[object]:
    """The content of a constraints file and of those that it includes."""
    if not os.path.isfile(path) or path.resolve() in outer:
        return []
    _check_depth(path, len(outer))
    lines = list(_logical_lines(_read(path).splitlines()))
    included = [path.parent / option[2] for line in lines if (option := re.fullmatch(_OPTION, line))]
    return [lines, *(constraints_key(inner, (*outer, path.resolve())) for inner in included)]


class Requirements:
    """Paths start at `code`, which differs from job to job, so the key holds content and never a path."""

    def __init__(self, lines: Iterable[str], code: Path, provided: Iterable[str] = ()) -> None:
        self.lines: list[str] = []
        self.key: list[str] = []
        self.projects: list[str] = []  # the user's own packages: installed in each job, since they change
        self.project_files: list[Path] = []  # where those list their dependencies, which are cached
        self.skipped: list[str] = []
        self.settings: list[tuple[str, str]] = []  # pip's, which uv would read otherwise, or not at all
        self._code = code
        self._provided = set(provided)
        self._included: set[Path] = set()
        self._depth = 0  # of files that include each other
        self._add_all((line for line in lines if not line.startswith(EXACT)), code)

    @property
    def names(self) -> set[str]:
        return set(map(name_of, self.lines))

    def _add_all(self, lines: Iterable[str], folder: Path) -> None:
        for line in _logical_lines(lines):
            if option := re.fullmatch(_OPTION, line):
                self._add_option(option[1].lstrip("-")[0], option[2].strip("\"'"), folder)
            elif setting := re.fullmatch(_SETTING, line):
                name = "index-url" if setting[1] == "-i" else setting[1][2:]
                self.settings.append((name, _filled_in(setting[2].strip("\"'")) or "true"))
                self.key.append(f"{name} = {setting[2]}")
            else:
                self._add_requirement(line if line.startswith("-") else re.sub(_TRAILING, "", line))

    def _add_option(self, letter: str, value: str, folder: Path) -> None:
        if letter == "e":
            self._add_requirement(value if "://" in value or value.startswith((".", "/")) else f"./{value}")
        elif "://" in value or "${" in value:
            self._keep(f"-{letter} {value}")
        elif letter == "f":
            links = folder / value
            if os.path.exists(links):
                listing = sorted((path.name, path.stat().st_size) for path in links.glob("*") if path.exists())
                self._keep(f"-f {links.resolve().as_uri()}", key=f"-f {listing}")
        elif letter == "c":
            path = _existing(folder / value, value)
            self._keep(f"-c {path.as_uri()}", key=f"-c {constraints_key(path)}")
        elif (path := _existing(folder / value, value)) not in self._included:
            self._included.add(path)
            _check_depth(path, self._depth)
            self._depth += 1
            self._add_all(_read(path).splitlines(), path.parent)
            self._depth -= 1

    def _add_requirement(self, line: str) -> None:
        local = re.fullmatch(_LOCAL, re.sub(r"#(egg|subdirectory)=[\w.-]+", "", line))
        if line.startswith("-") or not local or not _is_path(local["path"]):
            if name_of(line) in self._provided:
                self.skipped.append(name_of(line))
            else:
                self._keep(line)
            return
        name = unquote(local["path"]) if "file:" in line else local["path"]
        path, extras = _existing(self._code / name, name), local["extras"] or ""
        if path.is_dir():
            self._add_project(
                path, (name if name.startswith((".", "/")) else f"./{name}") + extras + (local["marker"] or "")
            )
        elif not path.is_file():
            raise InputError(f'The requirements name "{name}", which is neither a file nor a folder.')
        else:
            rest = f"{extras} {local['marker'] or ''}"
            self._keep(path.as_uri() + rest, key=f"{path.name} {content_digest(path)}{rest}")

    def _add_project(self, folder: Path, argument: str) -> None:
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
    text = re.sub(r"(^|\s)#.*", r"\1", "\n".join(lines).replace("\u00a0", " ").replace("\ufeff", ""))
    text = re.sub(r"\\[ \t]*\n", " ", text)
    text = re.sub(r"[^\S\n]{100,}", " ", text)  # our patterns take quadratic time on a run of blanks
    for line in filter(None, map(str.strip, text.splitlines())):
        # In a URL a variable is likely a password, which uv fills in itself and which must not be written down.
        yield line if "://" in line else _filled_in(line)


def _filled_in(text: str) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], name[0]), text)


def _is_path(text: str) -> bool:
    if ":" in text or "${" in text:
        return False
    return text.startswith(".") or "/" in text or text.endswith(_ARCHIVES)


def _existing(path: Path, written: str) -> Path:
    if not os.path.exists(path):
        raise InputError(
            f'The requirements name "{written}", which is not in the job\'s code.'
            " It must lie inside source_dir, and no ignore file may name it."
        )
    return path.resolve()

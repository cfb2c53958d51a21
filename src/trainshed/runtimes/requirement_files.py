"""Reading a requirements or constraints file into lines, as pip does."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainshed.core.errors import InputError, explain
from trainshed.core.nesting import MAX_DEPTH
from trainshed.system.files import read_text, require_regular_file

# An option that names a file, a folder or an address.
OPTION = r"(?P<name>-[rcfe]|--requirement|--constraint|--find-links|--editable)[\s=]*(?P<value>.+)"


def with_variables(text: str) -> str:
    """The text with each ${NAME} replaced by that variable's value, as pip and uv do."""
    return re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], name[0]), text)


def constraints_key(path: Path, outer: tuple[Path, ...] = ()) -> list[object]:
    """The content of a constraints file and of those that it includes. `outer` are those that include it."""
    if not os.path.isfile(path) or path.resolve() in outer:
        return []
    check_depth(path, len(outer))
    lines = list(logical_lines(read(path).splitlines()))
    key: list[object] = [lines]
    for line in lines:
        option = re.fullmatch(OPTION, line)
        if option:
            key.append(constraints_key(path.parent / option["value"], (*outer, path.resolve())))
    return key


def read(path: Path) -> str:
    try:
        require_regular_file(path)
        text = read_text(path)
    except OSError as error:
        raise InputError(f"Cannot read the requirements: {explain(error)}") from None
    if "\0" in text:
        raise InputError(f"Cannot read the requirements: {path.name} is not text.")
    return text


def check_depth(path: Path, depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise InputError(f"The requirements include each other more than {MAX_DEPTH} files deep, at {path.name}.")


def logical_lines(lines: Iterable[str]) -> Iterator[str]:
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

"""Finding what a script imports without running it. Its files are only searched, since a job's start waits for this."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import NamedTuple

_IMPORT = rb"(?m)^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|[\w., \t]+)"
_DOCSTRING = rb'(?s)""".*?"""'
_MOST_FILES = 200
_MOST_BYTES = 1 << 20  # of each file


class Reach(NamedTuple):
    """A script, with those of the user's own modules that it imports."""

    sources: list[bytes]
    imports: set[str]  # the dotted names of all other modules


def reach_of(script: str, code: str) -> Reach:
    """Follow a script's imports through the modules beside it and in the folder `code`."""
    roots = list(dict.fromkeys([os.path.dirname(script), code]))
    reach = Reach([], set())
    files = [script]
    for file in files:  # which grows meanwhile
        reach.sources.append(_source(file))
        for name in _imported_names(reach.sources[-1]):
            own = list(_own_files(name, [os.path.dirname(file)] if name.startswith(".") else roots))
            if not own:
                reach.imports.add(name)
            files += [path for path in own if path not in files and len(files) < _MOST_FILES]
    return reach


def _source(file: str) -> bytes:
    """A file's text without its docstrings. Empty if it cannot be read, which Python itself will say."""
    if not os.path.isfile(file):
        return b""
    try:
        with open(file, "rb") as stream:
            source = stream.read(_MOST_BYTES)
    except OSError:
        return b""
    return re.sub(_DOCSTRING, b"", source.removeprefix(BOM_UTF8).replace(b"\r", b"\n"))


def _imported_names(source: bytes) -> Iterator[str]:
    """The dotted names in the import statements. `from a import b` gives a.b, since b may be a module."""
    for package, names in re.findall(_IMPORT, source):
        prefix = package if not package or package.endswith(b".") else package + b"."
        for words in map(bytes.split, names.strip(b"()").split(b",")):
            if words:
                yield (prefix + words[0]).decode(errors="replace")
    for package in re.findall(rb"(?m)^[ \t]*from[ \t]+([\w.]+)[ \t]+import[ \t]*[*\\]", source):
        yield package.decode()


def _own_files(name: str, roots: list[str]) -> Iterator[str]:
    """The files in these folders that an import of this name runs."""
    levels_up = max(0, len(name) - len(name.lstrip(".")) - 1)
    for root in roots:
        path = os.path.normpath(root + "/.." * levels_up)
        for part in name.lstrip(".").split("."):
            path += f"/{part}"
            yield from filter(os.path.isfile, (f"{path}.py", f"{path}/__init__.py"))
            if not os.path.isdir(path):
                break

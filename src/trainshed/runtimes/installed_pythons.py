"""Which Pythons this machine has. uv finds them, and its answer is cached, so that a usual job starts no process."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from trainshed.core import wire
from trainshed.runtimes.keys import digest
from trainshed.system import paths
from trainshed.system.files import atomic_file

# `uv python find` gives the first on PATH that fits, and we want the newest.
_LIST = "python list --only-installed --all-versions --offline --no-config --output-format=json"


class InstalledPython(Struct, frozen=True):
    """An interpreter that uv has found."""

    path: str
    version: tuple[int, int, int]


def search() -> Iterator[InstalledPython]:
    """The Pythons that uv found last time, newest first. For a caller that goes on, then those that it finds now."""
    search_path = os.pathsep.join(_search_folders())
    cached = paths.cache() / "installed-pythons" / digest([search_path, os.environ.get("HOME")])
    with suppress(OSError, ValueError):
        yield from wire.decode(cached.read_bytes(), list[InstalledPython])
    found = _ask_uv(search_path)
    with suppress(OSError), atomic_file(cached, durable=False) as file:
        file.write(wire.encode(found))
    yield from found


def download_folder() -> Path:
    """Where the Pythons that Trainshed downloads are kept."""
    return paths.cache() / "pythons"


def _search_folders() -> list[str]:
    """Where uv is to look, besides among the Pythons that the user has installed with it."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    # pyenv's shims are slow, and fail for every version but the chosen one, so its folders are searched directly.
    folders = [str(folder) for root in (pyenv / "versions", download_folder()) for folder in sorted(root.glob("*/bin"))]
    folders += [folder for folder in os.get_exec_path() if os.path.isabs(folder) and Path(folder).name != "shims"]
    return [*folders, f"{sys.base_prefix}/bin"]


def _ask_uv(search_path: str) -> list[InstalledPython]:
    """The ordinary CPythons, newest first. Frameworks have few wheels for any other kind."""
    from trainshed.runtimes import uv  # a usual job has the cached answer

    variables = {"UV_PYTHON_SEARCH_PATH": search_path}
    try:
        lines = uv.run(_LIST.split(), env=variables)
    except uv.UvError:  # its own cache may be read-only. Without that it must start every Python again
        lines = uv.run([*_LIST.split(), "--no-cache"], env=variables)
    listing = next(line for line in reversed(lines) if line.startswith("["))  # the other lines are warnings
    found = []
    for entry in json.loads(listing):
        if entry["implementation"] == "cpython" and entry["variant"] == "default":
            parts = entry["version_parts"]
            found.append(InstalledPython(entry["path"], (parts["major"], parts["minor"], parts["patch"])))
    return sorted(found, key=lambda python: python.version, reverse=True)

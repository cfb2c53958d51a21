"""Adds one of the image's packages while the job runs, if the import that asks for it would otherwise fail the job.

Libraries try many packages that they can do without. Those are not added, so a script that needs none pays nothing.
"""

from __future__ import annotations

import functools
import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder

from trainshed_job.additions import FOLDERS

TYPE_CHECKING = False  # importing these would cost a job that needs nothing
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

_SITE_NAMES = ("site-packages", "dist-packages")
_NOT_THE_USERS = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")
_ANY_ERROR = ("Exception", "except:")
_IMPORT_ANY_NAME = ("load", "__import__")  # in a line such as `pickle.load(file)`


def is_needed(name: str, frame: FrameType) -> bool:
    """Whether the user's own code asks for the module, or a library that does not go on without it."""
    frames = list(_callers(frame))
    if not frames:
        return False
    asker = frames[0]
    if asker.f_code.co_name == "find_spec":  # which only looks whether the module is there
        return len(frames) > 1 and is_users(frames[1])
    line = "".join(_lines(asker.f_code.co_filename)[asker.f_lineno - 1 : asker.f_lineno])
    is_named = name in asker.f_code.co_names or any(word in line for word in (name, *_IMPORT_ANY_NAME))
    if line and not is_named and asker.f_code.co_name != "import_module":
        return False  # compiled code is asking, whose `try` cannot be seen
    for caller in frames:
        if is_users(caller) or _is_required_by_pandas(caller):
            return True
        if _survives_import_error(caller.f_code.co_filename, caller.f_lineno):
            return False
    return True


def add(name: str) -> ModuleSpec | None:
    """Have Trainshed find or build an addition with the module, and import from it. If it cannot, it says why."""
    import json  # few jobs get here
    import subprocess

    command, variables = json.loads(os.environ["TRAINSHED_SUPPLIER"])
    folders = [folder for folder in sys.path if folder.endswith(_SITE_NAMES)]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    result = subprocess.run(
        [*command, name, *folders],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        env={**environment, **variables},
        check=False,
    )
    folder = os.fsdecode(result.stdout).rstrip("\n")
    if not folder:
        return None
    from trainshed_job import package_guard

    package_guard.install(folder)
    site.addsitedir(folder)
    os.environ[FOLDERS] = os.pathsep.join(filter(None, [os.environ.get(FOLDERS), folder]))  # for child processes
    return PathFinder.find_spec(name)


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    """This frame and those that led to it, without those of Python's import machinery."""
    while frame:
        if not frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
            yield frame
        frame = frame.f_back


def is_users(frame: FrameType) -> bool:
    """Whether a frame runs neither an installed package, nor the standard library, nor Trainshed's own code."""
    file = frame.f_code.co_filename
    is_installed = any(f"/{name}/" in file for name in _SITE_NAMES)
    return not is_installed and not file.startswith(("<frozen ", *_NOT_THE_USERS))


def _is_required_by_pandas(frame: FrameType) -> bool:
    """Whether pandas has been told to do something that needs the module, such as reading Parquet."""
    if frame.f_code.co_name != "import_optional_dependency":
        return False
    return frame.f_locals.get("errors") == "raise" or frame.f_locals.get("raise_on_missing") is True


@functools.lru_cache(maxsize=None)
def _survives_import_error(file: str, line_number: int) -> bool:
    """Whether a line lies in a block that catches an `ImportError` and goes on.

    It goes by indentation, since parsing each library's file would slow every job that imports the library.
    """
    lines = _lines(file)
    if not 0 < line_number <= len(lines):
        return False
    line = lines[line_number - 1]
    depth = _depth(line)
    # Around anything but an import, a handler for all errors is there to report them.
    errors = _IMPORT_ERRORS + _ANY_ERROR if "import" in line else _IMPORT_ERRORS
    for index in reversed(range(line_number - 1)):
        text = lines[index].strip()
        if not _is_code(text) or _depth(lines[index]) >= depth:
            continue
        depth = _depth(lines[index])
        if text.startswith("with ") and any(word in text for word in errors):
            return True
        if text.startswith("try:") and _goes_on(lines[line_number:], depth, errors):
            return True
        if depth == 0 or text.startswith(("def ", "async def ")):
            break
    return False


def _goes_on(rest: list[str], depth: int, errors: tuple[str, ...]) -> bool:
    """Whether the `try` at this depth, which ends among these lines, handles one of the errors without raising."""
    handler: list[str] = []
    for line in filter(_is_code, rest):
        if _depth(line) > depth:
            if handler:
                handler.append(line)
        elif handler or not line.lstrip().startswith("except"):
            break
        elif any(word in line for word in errors):
            handler.append(line)
    statements = [line for line in handler[1:] if _depth(line) == _depth(handler[1])]
    return bool(handler) and not any(line.split()[0] == "raise" for line in statements)


def _is_code(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


@functools.lru_cache(maxsize=1)
def _lines(file: str) -> list[str]:
    """A source file's lines. Empty for code that has no file."""
    try:
        with open(file, encoding="utf-8", errors="replace") as stream:
            return stream.readlines()
    except OSError:
        return []

"""Finding the user's own line in an exception, which may have come from deep inside a library."""

from __future__ import annotations

import os
import sys
import traceback

_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_IN_JOB = os.path.abspath(f"{__file__}/../../../..")  # this package, and the drop-ins


def users_line(error: BaseException) -> str | None:
    """The innermost line of the user's on an exception's way, as "inference.py, line 12, in predict_fn"."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        path = frame.f_code.co_filename
        if _is_users(path):
            return f"{_as_imported(path)}, line {line}, in {frame.f_code.co_name}"
    return None


def _is_users(path: str) -> bool:
    if not os.path.isabs(path) or any(folder in path for folder in _PACKAGE_FOLDERS):
        return False  # code that was compiled, or that has no file, has no absolute path
    return not path.startswith((f"{_STANDARD_LIBRARY}/", f"{_IN_JOB}/"))


def _as_imported(path: str) -> str:
    """A file's path within the folder that it was imported from. That is a copy, so its own path would not help."""
    within = [path[len(folder) + 1 :] for folder in sys.path if path.startswith(f"{folder}/")]
    return min(within, key=len, default=path)

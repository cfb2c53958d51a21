"""Running a script in this process as `python` would, and ending quickly afterwards."""

from __future__ import annotations

import atexit
import ctypes
import gc
import io
import os
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType, TracebackType

from trainshed_job.warm import library

_KEPT_FOLDERS = ("site-packages", "dist-packages")

_loaded_modules: list[str] = []


def prepare_quick_exit() -> None:
    """Call this before the framework is loaded, so that the framework's own exit handlers come first."""
    atexit.register(_spare_loaded_modules)


def note_loaded_modules() -> None:
    """Note the installed modules that have been loaded so far, which need not be taken apart at the exit."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and any(folder in file for folder in _KEPT_FOLDERS):
            _loaded_modules.append(name)


def run(argv: list[str]) -> None:
    """Run the script that `argv` begins with, as the main module."""
    library.skip_destructors()
    sys.argv[:] = argv
    path = os.path.join(os.getcwd(), argv[0]) if sys.version_info >= (3, 9) else argv[0]
    names = vars(sys.modules["__main__"])
    names.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    try:
        exec(code, names)
    except SystemExit:
        raise
    except BaseException:
        _report_from(code)
        raise


def _report_from(code: CodeType) -> None:
    """Have the report of the uncaught exception begin with the script's own frame."""
    usual = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        sys.excepthook = usual
        while frames and frames.tb_frame.f_code is not code:
            frames = frames.tb_next
        usual(kind, error.with_traceback(frames), frames)

    sys.excepthook = hook


def _spare_loaded_modules() -> None:
    """Keep Python from taking the framework apart, which takes longer than a small job. All else ends as ever."""
    spared = [sys.modules.pop(name, None) for name in _loaded_modules]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(spared))
    for each in gc.get_objects():  # the job's own. A file that only the framework refers to would never be closed
        if issubclass(type(each), (io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)):
            with suppress(OSError, ValueError):
                each.flush()

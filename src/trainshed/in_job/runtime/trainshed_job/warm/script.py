"""Running a script in this process as `python` would, and ending quickly afterwards."""

from __future__ import annotations

import atexit
import ctypes
import gc
import io
import os
import re
import sys
import weakref
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType, TracebackType

from trainshed_job.warm import library

_ALWAYS_ENDED = {"__main__", "__mp_main__", "builtins", "sys"}
_JOBS_OWN_FILE = re.compile(r" /(opt/ml|tmp)/(?!.*/site-packages/)")

_spared_names: list[str] = []
_own_folders: list[str] = []  # of the script's modules


def prepare_quick_exit() -> None:
    """Call this before the framework is loaded, so that the framework's own exit handlers come first."""
    atexit.register(_leave_spared_modules)


def spare_what_is_loaded() -> None:
    """Exempt the modules that have been loaded so far, and their objects, from being taken apart at the exit."""
    _spared_names.extend(sys.modules.keys() - _ALWAYS_ENDED)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(sys.modules, __main__=None, __mp_main__=None)))
    for finalizer in weakref.finalize._registry:  # type: ignore[attr-defined]
        finalizer.atexit = False  # PyTorch's would unregister its operators, one by one


def run(argv: list[str]) -> None:
    """Run the script that `argv` begins with, as the main module."""
    library.skip_destructors()
    sys.argv[:] = argv
    path = os.path.join(os.getcwd(), argv[0]) if sys.version_info >= (3, 9) else argv[0]
    names = vars(sys.modules["__main__"])
    _thaw(sys.modules["__main__"])
    _thaw(names)
    _own_folders.extend(os.path.dirname(each) + "/" for each in (path, os.path.realpath(path)))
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


def _thaw(frozen: object) -> None:
    """Undo `gc.freeze` for one object. Otherwise it is never collected, and nothing that it refers to is closed."""
    ctypes.pythonapi.PyObject_GC_UnTrack(ctypes.py_object(frozen))
    ctypes.pythonapi.PyObject_GC_Track(ctypes.py_object(frozen))


def _report_from(code: CodeType) -> None:
    """Have the report of the uncaught exception begin with the script's own frame."""
    usual = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        sys.excepthook = usual
        while frames and frames.tb_frame.f_code is not code:
            frames = frames.tb_next
        usual(kind, error.with_traceback(frames), frames)

    sys.excepthook = hook


def _leave_spared_modules() -> None:
    """Hide the spared modules from Python's finalization, which would take longer than a small job."""
    for each in gc.get_objects():  # the job's own. A file that only such a module refers to would never be closed
        if issubclass(type(each), (io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)):
            with suppress(OSError, ValueError):
                each.flush()
    for name in _spared_names:
        sys.modules.pop(name, None)
    _have_own_modules_emptied()
    if _has_own_native_code():
        library.keep_destructors()


def _has_own_native_code() -> bool:
    """Whether the job has loaded a library that no package brought. It may write its files only as it is unloaded."""
    with open("/proc/self/maps", errors="replace") as maps:
        return any(" r-xp " in line and _JOBS_OWN_FILE.search(line) for line in maps)


def _have_own_modules_emptied() -> None:
    """See that the script's globals are released, even if a spared module holds one of its functions.

    Python empties the modules that outlive its last collection, from the end of `sys.modules`. So each of the script's
    is made to live as long as its globals, and goes behind the libraries that their objects need for closing.
    """
    for name, module in reversed(list(sys.modules.items())):
        names = vars(module) if type(module) is ModuleType else {}
        if name == "__main__" or str(names.get("__file__")).startswith(tuple(_own_folders)):
            names["__trainshed_module__"] = module
            sys.modules[name] = sys.modules.pop(name)

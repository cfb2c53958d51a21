"""Importing a framework, with a record of all that the import depended on and of all that it left behind."""

from __future__ import annotations

import importlib
import os
import random
import stat
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Callable, NoReturn

from trainshed_job.warm import audit, library, randomness

# OpenMP's runtimes go through all variables for these, so no `getenv` tells of them.
_SCANNED_PREFIXES = ("OMP_", "GOMP_", "KMP_", "ACC_")
_SET_BY_SKLEARN = ("KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK")  # which change no result
_JOBS_FOLDER = "/opt/ml"
_FILE_EVENTS = ("open", "os.mkdir", "os.listdir", "os.scandir")
_ALWAYS_CHANGING = ("/proc/", "/sys/", "/dev/")
_HARMLESS_FILES = ("/dev/null", "/dev/random", "/dev/urandom")
_HARMLESS_THREADS = ("jemalloc_bg_thd",)  # Arrow's allocator, which works without it


class Loaded:
    """A framework that this process has imported."""

    def __init__(self, refuse: Callable[[str], NoReturn]) -> None:
        """`refuse` ends this process, if the import does something that no fork could share."""
        self.read: set[str] = set()  # the variables
        self.read_later: set[str] = set()  # those of them that only the later modules have read
        self.sought = {"sitecustomize", "usercustomize"}  # the top-level modules, found or not
        self.changes: dict[str, str | None] = {}
        self.output = b""
        self.warnings: list[tuple[Any, ...]] = []
        self.folders: list[str] = []  # that it has made
        self.draws = False  # from a global generator, and so shifts the numbers of a script that has seeded it
        self._refuse = refuse
        self._files: set[str] = set()
        self._private_folders: list[str] = []
        self._stamps: dict[str, object] = {}

    def load(self, first: str, later: Sequence[str], working_folder: str) -> None:
        """Import `first` as a script in that folder would, and then the modules that it imports only when needed."""
        descriptors = set(_open_files())
        with self._recording(working_folder):
            variables, states = dict(os.environ), randomness.global_states()
            with self._noting_reads(self.read):
                importlib.import_module(first)
            self.changes = changes_since(variables)
            self.draws = randomness.has_drawn_since(states)
            temporary_folder, states = tempfile.tempdir, randomness.global_states()
            with self._noting_reads(self.read_later):
                for name in later:
                    with suppress(ImportError):  # this version, or this environment, has none
                        importlib.import_module(name)
            tempfile.tempdir = temporary_folder
            if randomness.has_drawn_since(states):
                self._refuse("its later imports draw random numbers")
        self.read_later -= self.read
        self.read |= self.read_later
        self.sought |= {name.partition(".")[0] for name in sys.modules}
        self.sought -= {"__main__", "__mp_main__", *sys.builtin_module_names}
        if "matplotlib" in sys.modules:
            self.sought.add("matplotlibrc")  # which it looks for in the working folder
        self._check_can_be_forked(descriptors)

    def depends_on(self, variable: str) -> bool:
        """Whether the import would have gone otherwise with another value of this variable."""
        if variable.startswith("TRAINSHED_") or variable in _SET_BY_SKLEARN:
            return False
        return variable in self.read or variable.startswith(_SCANNED_PREFIXES)

    def stamp_files(self, environment: str) -> None:
        """Note the state of the files that were read. In the cached `environment`, only its mark can change."""
        modules = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
        passed_over = (f"{environment}/", os.getcwd(), *_ALWAYS_CHANGING)
        files = {path for path in (*self._files, *modules, *sys.path) if isinstance(path, str) and os.path.isabs(path)}
        watched = [path for path in files if not path.startswith(passed_over) and not path.endswith(".pyc")]
        self._stamps = {path: stamp(path) for path in (*watched, f"{environment}/ready")}

    def changed_file(self) -> str | None:
        """A file that the import has read, and that has changed since."""
        return next((path for path, before in self._stamps.items() if stamp(path) != before), None)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """As an import hook, only note what is looked for."""
        self.sought.add(name.partition(".")[0])

    @contextmanager
    def _recording(self, working_folder: str) -> Iterator[None]:
        """Note what imports look for, open, make, print and seed. They are told that they run in the job's folder."""

        def note_warning(message: Any, category: type, filename: str, lineno: int, *_: object) -> None:
            self.warnings.append((message, category, filename, lineno))

        folder = _PretendedFolder(working_folder)
        replacements = [
            (random.Random, "seed", randomness.noting_seed),
            (warnings, "showwarning", note_warning),
            (os, "getcwd", folder),
            (sys, "dont_write_bytecode", True),
        ]
        originals = [getattr(owner, name) for owner, name, _ in replacements]
        for owner, name, replacement in replacements:
            setattr(owner, name, replacement)
        with open("output", "w+b") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            sys.meta_path.insert(0, self)
            audit.listen(self._on_event)
            yield
            audit.listen(None)
            sys.meta_path.remove(self)
            sys.stdout.flush()
            sys.stderr.flush()
            output.seek(0)
            self.output = output.read()
        folder.path = None
        for (owner, name, replacement), original in zip(replacements, originals):
            if getattr(owner, name) is replacement:
                setattr(owner, name, original)
        self._remove_private_folders()

    @contextmanager
    def _noting_reads(self, names: set[str]) -> Iterator[None]:
        """Add the variables that are read meanwhile, by Python or by native code, to `names`."""
        usual: Any = type(os.environ)

        class Noting(usual):
            def __getitem__(self, name: str) -> str:
                names.add(name)
                return super().__getitem__(name)

            def copy(self) -> dict[str, str]:
                """A copy is for a child process. It is no reading of each variable."""
                return {name: usual.__getitem__(self, name) for name in self}

        with open("read-names", "w+b") as native:
            os.environ.__class__ = Noting
            library.write_read_names_to(native.fileno())
            yield
            library.write_read_names_to(-1)
            os.environ.__class__ = usual
            native.seek(0)
            names.update(map(os.fsdecode, native.read().split()))

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "os.chdir":
            self._refuse("its import changes the working folder")
        if event == "tempfile.mkdtemp":
            self._private_folders.append(audit.path_in(args))
        if event not in _FILE_EVENTS:
            return
        path = audit.path_in(args)
        if f"{path}/".startswith(f"{_JOBS_FOLDER}/"):
            self._refuse(f"its import uses {path}")
        if event == "open":
            self._files.add(path)
        elif event == "os.mkdir":
            self.folders.append(path)

    def _remove_private_folders(self) -> None:
        """Remove what the import has made for one process. Each fork makes these folders again, in its own /tmp."""
        for folder in self._private_folders:
            importlib.import_module("shutil").rmtree(folder, ignore_errors=True)

    def _check_can_be_forked(self, descriptors_before: set[int]) -> None:
        """Refuse a framework whose import has left something that a fork would lack, or would share."""
        for descriptor, path in _open_files().items():
            if descriptor not in descriptors_before and path not in _HARMLESS_FILES:
                self._refuse("its import starts CUDA" if "nvidia" in path else f"its import leaves {path} open")
        child = os.fork()  # at which OpenBLAS ends its threads
        if not child:
            os._exit(0)
        os.waitpid(child, 0)
        if threading.active_count() > 1 or _has_native_threads():
            self._refuse("its import starts threads")
        logging = sys.modules.get("logging")
        if logging and logging.root.handlers:
            self._refuse("its import sets up logging")


class _PretendedFolder:
    """Stands in for `os.getcwd`. A module may keep it, so with no `path` it tells the truth again."""

    def __init__(self, path: str) -> None:
        self.path: str | None = path
        self._getcwd = os.getcwd

    def __call__(self) -> str:
        return self.path or self._getcwd()


def changes_since(before: dict[str, str]) -> dict[str, str | None]:
    """The variables that have changed, each with its new value, or with None if it has gone."""
    return {name: os.environ.get(name) for name in {**before, **os.environ} if os.environ.get(name) != before.get(name)}


def apply(changes: dict[str, str | None]) -> None:
    """Make the changes that `changes_since` has found."""
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def stamp(path: str) -> object:
    """A value that changes when the file does, or the list of a folder's entries."""
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return set(os.listdir(path)) - {"__pycache__"}
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _open_files() -> dict[int, str]:
    files = {}
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):  # that of the listing itself
            files[int(descriptor)] = os.readlink(f"/proc/self/fd/{descriptor}")
    return files


def _has_native_threads() -> bool:
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with suppress(OSError), open(f"/proc/self/task/{thread}/comm") as name:
            if name.read().strip() not in _HARMLESS_THREADS:
                return True
    return False

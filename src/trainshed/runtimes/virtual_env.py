"""The files of a virtual environment. Written directly, because a job cannot wait for `venv`."""

import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from trainshed.runtimes.interpreters import Interpreter, version_text

RUNTIME_VARIABLE = "TRAINSHED_RUNTIME"
GUARDED_VARIABLE = "TRAINSHED_GUARDED_PACKAGES"  # folders that the interpreters of a layer refuse to write to

# Runs when any interpreter of a job starts. The folder comes from a variable, since caches outlive installs.
_STARTUP_HOOK = (
    f"import os, sys; folder = os.environ.get({RUNTIME_VARIABLE!r}); "
    "folder and (folder in sys.path or sys.path.append(folder), __import__('trainshed_job.startup'))\n"
)
# Runs when an interpreter of a layer starts.
_GUARD_HOOK = (
    f"import importlib, os; guarded = os.environ.get({RUNTIME_VARIABLE!r}) and os.environ.get({GUARDED_VARIABLE!r}); "
    "guarded and importlib.import_module('trainshed_job.package_guard').install(guarded)\n"
)
_PIP = "import runpy\nrunpy.run_module('pip', run_name='__main__', alter_sys=True)\n"
_PYTHON_SHEBANG = rb"#!\S*python\S*\n|#!/bin/sh\n'''exec' .*\n' '''\n"  # in either form that `_write_script` makes
_MAX_SHEBANG = 127
_SCRIPT_START_BYTES = 8192  # enough for the longer form


class VirtualEnv:
    """A virtual environment at `prefix`, which need not exist yet."""

    def __init__(self, prefix: Path, interpreter: Interpreter) -> None:
        self.prefix = prefix
        self.interpreter = interpreter
        self.bin = prefix / "bin"
        self.python = self.bin / "python"
        self.site = prefix / interpreter.site_layout

    def create(self, sees: Iterable[str] = ()) -> None:
        """Make an empty environment that also imports from, but never installs into, the folders it `sees`."""
        base = self.interpreter.base_executable
        self.site.mkdir(parents=True)
        self.bin.mkdir()
        (self.prefix / "lib64").symlink_to("lib")
        settings = (
            f"home = {os.path.dirname(base)}\n"
            "include-system-site-packages = false\n"
            f"version = {version_text(self.interpreter.version)}\n"
        )
        (self.prefix / "pyvenv.cfg").write_bytes(os.fsencode(settings))
        for name in self._versioned("python"):
            (self.bin / name).symlink_to(base)
        (self.site / "_trainshed.pth").write_text(_path_file(sees))

    def is_made_from(self, sees: Iterable[str]) -> bool:
        """Whether the environment on disk is one of this interpreter, and sees just these folders."""
        with suppress(OSError):
            has_interpreter = os.readlink(self.python) == self.interpreter.base_executable
            return has_interpreter and (self.site / "_trainshed.pth").read_text() == _path_file(sees)
        return False

    def add_pip_commands(self) -> None:
        """Write `pip` and its like. Without them on PATH, a job's `pip install` would change another environment."""
        for name in self._versioned("pip"):
            self._write_script(name, _PIP.encode())

    def layer(self, prefix: Path) -> "VirtualEnv":
        """A new environment on top of this one, with its commands, that takes all installs."""
        layer = VirtualEnv(prefix, self.interpreter)
        layer.create([str(self.site)])
        (layer.site / "_trainshed_guard.pth").write_text(_GUARD_HOOK)
        layer.adopt_commands(self.bin)
        return layer

    def adopt_commands(self, folder: Path) -> None:
        """Copy the folder's Python commands, such as `torchrun`, so that they see this environment's packages."""
        for command in folder.iterdir():
            if not command.is_file() or command.is_symlink() or os.path.lexists(self.bin / command.name):
                continue
            with suppress(PermissionError), command.open("rb") as file:
                start = file.read(_SCRIPT_START_BYTES)
                shebang = re.match(_PYTHON_SHEBANG, start)
                if shebang:
                    self._write_script(command.name, start[shebang.end() :] + file.read())

    def _versioned(self, name: str) -> list[str]:
        """The names of a command, such as pip, pip3 and pip3.11."""
        return [name + version_text(self.interpreter.version[:length]) for length in range(3)]

    def _write_script(self, name: str, body: bytes) -> None:
        """Write a command that this environment's Python runs."""
        shebang = f"#!{self.python}\n"
        if len(shebang) > _MAX_SHEBANG or " " in shebang:  # more than the kernel can take
            shebang = f"#!/bin/sh\n'''exec' {shlex.quote(str(self.python))} \"$0\" \"$@\"\n' '''\n"
        (self.bin / name).write_bytes(os.fsencode(shebang) + body)
        (self.bin / name).chmod(0o755)


def _path_file(sees: Iterable[str]) -> str:
    """The text of the .pth file that adds these folders, and starts Trainshed's code in the job."""
    # Python reads a virtual environment's .pth files twice, and the folders' own would run twice too.
    folders = "".join(f"import site, sys; {f!a} in sys.path or site.addsitedir({f!a})\n" for f in sees)
    return folders + _STARTUP_HOOK

"""Choosing among Python interpreters, and knowing them without starting them."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, ValidationError

from trainshed.core import wire
from trainshed.core.errors import InputError, UnavailableError, explain
from trainshed.core.reporter import SILENT, Reporter
from trainshed.runtimes.keys import digest, stamp
from trainshed.system import paths
from trainshed.system.files import atomic_file

Version = tuple[int, ...]

OLDEST = (3, 7)

_TOO_OLD_FOR_UV = (3, 7)
_LATE_PATCH = 99
_PROBE_PATIENCE_S = 60
# The program by which an interpreter describes itself as an `Interpreter`.
_PROBE = """
import glob, json, os, site, sys, sysconfig
base = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
folders = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
wheels = sysconfig.get_config_var("WHEEL_PKG_DIR") or sysconfig.get_path("stdlib") + "/ensurepip/_bundled"
print(json.dumps({
    "executable": sys.executable,
    "base_executable": base,
    "version": sys.version_info[:3],
    "site_folders": sorted(folders, key=lambda f: sys.path.index(f) if f in sys.path else -1),
    "site_layout": "lib/" + os.path.basename(sysconfig.get_path("stdlib")) + "/site-packages",
    "pip_wheel": (sorted(glob.glob(wheels + "/pip-*.whl")) or [None])[-1],
}))
"""


class Interpreter(Struct, frozen=True):
    """What must be known of a Python to make a virtual environment from it."""

    executable: str
    base_executable: str  # the real program, outside any virtual environment
    version: Version
    site_folders: list[str]  # in import order; some may not exist
    site_layout: str  # where packages go in a virtual environment made from it
    pip_wheel: str | None  # the copy of pip that it ships with


def version_text(version: Version) -> str:
    """(3, 11) as "3.11"."""
    return ".".join(map(str, version))


def inspect(executable: str) -> Interpreter:
    """Describe the interpreter at this path. The answer is cached for as long as its files are unchanged."""
    executable = _behind_pyenv_shim(executable)
    try:
        with open(executable, "rb") as file:
            is_wrapper = file.read(2) == b"#!"  # what a wrapper starts can change at any time
    except OSError as error:
        raise InputError(f"Cannot use this Python: {explain(error)}") from None
    settings = [os.environ.get(name) for name in ("HOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE")]
    stamps = [stamp(executable), stamp(Path(executable).parent.parent / "pyvenv.cfg")]
    cached = paths.cache() / "interpreters" / digest([executable, stamps, settings, _PROBE])
    with suppress(OSError, ValueError, ValidationError):
        return wire.decode(cached.read_bytes(), Interpreter)
    interpreter = _probe(executable)
    if not is_wrapper:
        with suppress(OSError), atomic_file(cached, durable=False) as file:
            file.write(wire.encode(interpreter))
    return interpreter


def last_inspected(executable: str) -> Interpreter | None:
    """What `inspect` last cached about this path."""
    by_time: dict[float, Interpreter] = {}
    for cached in (paths.cache() / "interpreters").glob("*"):
        with suppress(OSError, ValueError, ValidationError):
            interpreter = wire.decode(cached.read_bytes(), Interpreter)
            if interpreter.executable == executable:
                by_time[cached.stat().st_mtime] = interpreter
    return by_time[max(by_time)] if by_time else None


def default() -> Interpreter:
    """The `python3` on PATH, or else Trainshed's own."""
    return inspect(os.path.abspath(shutil.which("python3") or sys.executable))


def named(command: str) -> Interpreter:
    """The interpreter at a path or on PATH, or that of a virtual environment's folder."""
    if os.path.isdir(command) and "/" in command:
        command = f"{command}/bin/python"
    path = shutil.which(command)
    if not path:
        raise InputError(f'There is no Python at "{command}". Give a version, such as 3.11, or a path.')
    try:
        return inspect(os.path.abspath(path))
    except InputError:  # pyenv's shim of a version that is installed but not chosen
        versioned = re.fullmatch(r"python3\.(\d+)", os.path.basename(command))
        if not versioned:
            raise
        return _find_minor((3, int(versioned[1])), SILENT)


def replacement_for(gone: str) -> Interpreter:
    """The interpreter that a deleted virtual environment was made from, or else another of its version."""
    earlier = last_inspected(gone)
    if earlier is None:
        raise InputError(f"The job's Python, {gone}, is gone. Make a virtual environment there again.")
    minor = earlier.version[:2]
    with suppress(InputError):
        base = inspect(earlier.base_executable)
        if base.version[:2] == minor:
            return base
    return _find_minor(minor, SILENT)


def installed(accepts: Callable[[Version], bool]) -> Iterator[Interpreter]:
    """The interpreters whose version `accepts` takes: the `python3` on PATH, and then the others, newest first."""
    with suppress(InputError):
        interpreter = default()
        if accepts(interpreter.version):
            yield interpreter

    from trainshed.runtimes import installed_pythons  # most jobs are content with the first

    for python in installed_pythons.search():
        if accepts(python.version):
            with suppress(InputError):  # it may have been deleted or upgraded since uv saw it
                interpreter = inspect(python.path)
                if accepts(interpreter.version):
                    yield interpreter


def find(wanted: Version, accepts: Callable[[Version], bool], reporter: Reporter) -> Interpreter:
    """An installed interpreter that `accepts` takes; failing that, uv's download of `wanted`."""
    return next(installed(accepts), None) or _download(wanted, accepts, reporter)


def find_recorded(wanted: Version, reporter: Reporter) -> Interpreter:
    """An interpreter of exactly this version if one is installed, and otherwise one of its minor version."""
    return next(installed(lambda version: version == wanted), None) or _find_minor(wanted, reporter)


def _find_minor(wanted: Version, reporter: Reporter) -> Interpreter:
    """Any interpreter of the same minor version as `wanted`."""
    return find(wanted, lambda version: version[:2] == wanted[:2], reporter)


def _download(wanted: Version, accepts: Callable[[Version], bool], reporter: Reporter) -> Interpreter:
    from trainshed.runtimes import conda_python, installed_pythons, uv  # a usual job needs none

    from_conda = wanted[:2] == _TOO_OLD_FOR_UV and conda_python.is_allowed()
    way = "downloading it from conda-forge" if from_conda else "asking uv to download it"
    reporter.say(f"Python {version_text(wanted)} is not installed; {way}")
    folder = installed_pythons.download_folder()
    try:
        if from_conda:  # which has only some of the patch releases
            is_any_patch = accepts((*wanted[:2], _LATE_PATCH))
            conda_python.download(version_text(wanted[:2] if is_any_patch else wanted), folder)
        else:
            uv.run(["python", "install", "--no-bin", "--install-dir", str(folder), version_text(wanted)])
    except uv.UvError as error:
        present = {interpreter.version[:2] for interpreter in installed(lambda version: version >= OLDEST)}
        raise UnavailableError(
            f"Python {version_text(wanted)} is not installed, and could not be downloaded: {error.cause}."
            f" This machine has {', '.join(map(version_text, sorted(present)))}."
        ) from None
    downloaded = (inspect(str(path)) for path in folder.glob("*/bin/python3"))
    return next(interpreter for interpreter in downloaded if accepts(interpreter.version))


def _behind_pyenv_shim(executable: str) -> str:
    """The program that a shim of pyenv's would start. A shim takes 0.1 s to choose it, by rules that are simple."""
    shim = Path(executable)
    root = shim.parent.parent
    if shim.parent.name != "shims" or not (root / "versions").is_dir():
        return executable
    real = root / "versions" / _chosen_pyenv_version(root) / "bin" / shim.name
    return str(real) if real.is_file() else executable


def _chosen_pyenv_version(root: Path) -> str:
    """The first version that PYENV_VERSION names, or else the nearest .python-version, or else the global setting."""
    chosen = os.environ.get("PYENV_VERSION")
    if not chosen:
        files = [folder / ".python-version" for folder in (Path.cwd(), *Path.cwd().parents)] + [root / "version"]
        chosen = next((file.read_text() for file in files if file.is_file()), "")
    names = chosen.replace(":", " ").split()
    return names[0] if names else "system"


def _probe(executable: str) -> Interpreter:
    """Start the interpreter, and have it describe itself."""
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    # `-c` puts the working folder first on the import path, and the user's `json.py` is not the one we want.
    command = [executable, "-c", f"import sys; sys.path[:] = filter(None, sys.path)\n{_PROBE}"]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=_PROBE_PATIENCE_S, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"Cannot use this Python: {explain(error)}") from None
    try:
        return wire.decode(result.stdout.splitlines()[-1], Interpreter)
    except (IndexError, ValueError, ValidationError):
        last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(
            f"{executable} is not a working Python {version_text(OLDEST)} or newer. {last_line}".strip()
        ) from None

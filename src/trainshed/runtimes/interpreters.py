"""Finding Python interpreters, and knowing them without starting them."""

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
from trainshed.runtimes import uv
from trainshed.runtimes.keys import digest, stamp
from trainshed.system import paths
from trainshed.system.files import atomic_file

Version = tuple[int, ...]

OLDEST = (3, 8)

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
    executable: str
    base_executable: str  # the real program, outside any virtual environment
    version: Version
    site_folders: list[str]  # in import order; some may not exist
    site_layout: str  # where packages go in a virtual environment made from it
    pip_wheel: str | None  # the copy of pip that it ships with


def version_text(version: Version) -> str:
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


def named(command: str) -> Interpreter:
    """The interpreter at a path or on PATH, or that of a virtual environment's folder."""
    if os.path.isdir(command) and "/" in command:
        command = f"{command}/bin/python"
    if not (found := shutil.which(command)):
        raise InputError(f'There is no Python at "{command}". Give a version, such as 3.11, or a path.')
    try:
        return inspect(os.path.abspath(found))
    except InputError:  # pyenv's shim of a version that is installed but not chosen
        if wanted := _version_in(f"/{command}"):
            return find(wanted, lambda version: version[:2] == wanted[:2], lambda _: None)
        raise


def replacement_for(gone: str) -> Interpreter:
    """The interpreter that a deleted virtual environment was made from, or else another of its version."""
    earlier = last_inspected(gone)
    if earlier is None:
        raise InputError(f"The job's Python, {gone}, is gone. Make a virtual environment there again.")
    version = earlier.version[:2]
    with suppress(InputError):
        base = inspect(earlier.base_executable)
        if base.version[:2] == version:
            return base
    return find(version, lambda found: found[:2] == version, lambda _: None)


def last_inspected(executable: str) -> Interpreter | None:
    """What `inspect` last cached about this path."""
    known: dict[float, Interpreter] = {}
    for cached in (paths.cache() / "interpreters").glob("*"):
        with suppress(OSError, ValueError, ValidationError):
            interpreter = wire.decode(cached.read_bytes(), Interpreter)
            if interpreter.executable == executable:
                known[cached.stat().st_mtime] = interpreter
    return known[max(known)] if known else None


def default() -> Interpreter:
    return inspect(os.path.abspath(shutil.which("python3") or sys.executable))


def find(wanted: Version, accepts: Callable[[Version], bool], say: Callable[[str], None]) -> Interpreter:
    """An installed interpreter that `accepts` takes; failing that, uv's download of `wanted`."""
    seen = set()
    for candidate in _installed(accepts):
        with suppress(InputError):
            interpreter = inspect(candidate)
            if accepts(interpreter.version):
                return interpreter
            seen.add(interpreter.version[:2])
    say(f"Python {version_text(wanted)} is not installed; asking uv to download it")
    try:
        uv.run(["python", "install", "--no-bin", "--install-dir", str(_downloads()), version_text(wanted)])
    except uv.UvError as error:
        here = {*seen, *(_version_in(path) for path in _installed(lambda version: version >= OLDEST))} - {()}
        raise UnavailableError(
            f"Python {version_text(wanted)} is not installed, and could not be downloaded: {error.cause}."
            f" This machine has {', '.join(map(version_text, sorted({v[:2] for v in here})))}."
        ) from None
    downloaded = (inspect(str(path)) for path in _downloads().glob("*/bin/python3"))
    return next(interpreter for interpreter in downloaded if accepts(interpreter.version))


def find_recorded(wanted: Version, say: Callable[[str], None]) -> Interpreter:
    """An interpreter of exactly this version if one is installed, and otherwise one of its minor version."""
    for candidate in _installed(lambda version: version[:2] == wanted[:2]):
        with suppress(InputError):
            if (interpreter := inspect(candidate)).version == wanted:
                return interpreter
    return find(wanted, lambda version: version[:2] == wanted[:2], say)


def _downloads() -> Path:
    return paths.cache() / "pythons"


def _pyenv_root() -> Path:
    return Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))


def _installed(accepts: Callable[[Version], bool]) -> Iterator[str]:
    """The `python3` on PATH, and then, newest first, whatever has an acceptable version in its path."""
    yield os.path.abspath(shutil.which("python3") or sys.executable)
    data = Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"))
    managed = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python")
    # pyenv's shims fail for every version but the chosen one, so its folders are searched directly.
    found = [p for root in (_pyenv_root() / "versions", managed, _downloads()) for p in root.glob("*/bin/python3")]
    for folder in filter(os.path.isabs, [*os.get_exec_path(), f"{sys.base_prefix}/bin"]):
        if Path(folder).name != "shims":
            found += [path for path in Path(folder).glob("python3.*") if path.suffix[1:].isdigit()]
    versions = {str(path): _version_in(str(path)) for path in found}
    plausible = [path for path, version in versions.items() if version and accepts(version[:2])]
    yield from sorted(plausible, key=versions.__getitem__, reverse=True)


def _version_in(path: str) -> Version:
    found = re.search(r"(?:/python|/cpython-|/)(3\.\d+(?:\.\d+)?)(?:-[^/]*)?(?:/bin/python3)?$", path)
    return tuple(map(int, found[1].split("."))) if found else ()


def _behind_pyenv_shim(executable: str) -> str:
    """A shim takes 0.1 s to choose its version, by rules that are quick to follow here."""
    shim = Path(executable)
    root = shim.parent.parent
    if shim.parent.name != "shims" or not (root / "versions").is_dir():
        return executable
    files = [folder / ".python-version" for folder in (Path.cwd(), *Path.cwd().parents)] + [root / "version"]
    chosen = os.environ.get("PYENV_VERSION") or next((f.read_text() for f in files if f.is_file()), "")
    real = root / "versions" / (chosen.replace(":", " ").split() or ["system"])[0] / "bin" / shim.name
    return str(real) if real.is_file() else executable


def _probe(executable: str) -> Interpreter:
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    # `-c` puts the working folder first on the import path, and the user's `json.py` is not the one we want.
    command = [executable, "-c", f"import sys; sys.path[:] = filter(None, sys.path)\n{_PROBE}"]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=60, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"Cannot use this Python: {explain(error)}") from None
    try:
        return wire.decode(result.stdout.splitlines()[-1], Interpreter)
    except (IndexError, ValueError, ValidationError):
        complaint = "".join(result.stderr.decode(errors="replace").strip().splitlines()[-1:])
        raise InputError(
            f"{executable} is not a working Python {version_text(OLDEST)} or newer. {complaint}".strip()
        ) from None

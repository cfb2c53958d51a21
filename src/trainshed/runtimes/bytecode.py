"""An environment's bytecode. Jobs cannot leave any there, and TensorFlow imports four times slower without it.

Compiling is half of a build, so what another environment has compiled already is copied from there.
"""

import os
import struct
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from trainshed.runtimes.virtual_env import VirtualEnv
from trainshed.system import machine, paths

_MOST_LENDERS = 3
_FILES_A_PROCESS = 200
_MAGIC, _HEADER = 4, 16  # where these parts of a .pyc file end (PEP 552)


def provide(environment: VirtualEnv, keep: Sequence[int] = ()) -> None:
    """A file that does not compile, such as a template, is left as it is. The compilers hold `keep` open."""

    def compile_files(files: list[Path]) -> None:
        command = [str(environment.python), "-I", "-S", "-m", "compileall", "-qq", *map(str, files)]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, pass_fds=keep, check=False)

    site, lenders = environment.site, _most_alike(environment)
    suffix = ".cpython-{}{}.pyc".format(*environment.interpreter.version)
    left = [site / f for f in _sources(site) if not any(_copy(other / f, site / f, suffix) for other in lenders)]
    shares = [left[start : start + _FILES_A_PROCESS] for start in range(0, len(left), _FILES_A_PROCESS)]
    with ThreadPoolExecutor(machine.usable_cpus()) as pool:
        list(pool.map(compile_files, shares))


def _sources(site: Path) -> Iterator[Path]:
    """Packages' own tests are a fifth of the code, and no job imports them."""
    for folder, folders, names in os.walk(site):
        folders[:] = [name for name in folders if name != "tests"]
        yield from (Path(folder, name).relative_to(site) for name in names if name.endswith(".py"))


def _most_alike(environment: VirtualEnv) -> list[Path]:
    """The site folders of the finished environments that have the most releases in common with this one."""
    own = {path.name for path in environment.site.glob("*.dist-info")}
    finished = environment.prefix.parent.glob(f"*/{paths.READY_MARK}")
    sites = (mark.parent / environment.interpreter.site_layout for mark in finished)
    common = {site: sum((site / name).exists() for name in own) for site in sites}
    return sorted(filter(common.get, common), key=common.__getitem__, reverse=True)[:_MOST_LENDERS]


def _copy(theirs: Path, ours: Path, suffix: str) -> bool:
    """Only if the two sources are equal, and their bytecode is not stale."""
    with suppress(OSError):
        name = f"__pycache__/{ours.stem}{suffix}"
        compiled = (theirs.parent / name).read_bytes()
        if compiled[_MAGIC:_HEADER] == _stamp(theirs) and theirs.read_bytes() == ours.read_bytes():
            (ours.parent / name).parent.mkdir(exist_ok=True)
            (ours.parent / name).write_bytes(compiled[:_MAGIC] + _stamp(ours) + compiled[_HEADER:])
            return True
    return False


def _stamp(source: Path) -> bytes:
    status = source.stat()
    return struct.pack("<3I", 0, int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)

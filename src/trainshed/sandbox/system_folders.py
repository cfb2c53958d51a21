"""Keeping a script or a model that was written for a throw-away container from changing the machine's system.

Such code runs `apt-get install`, or copies libraries to /lib. With namespaces, those changes go to overlays, and end
with the host. Without them, they are refused. A folder that this user could not change anyway needs neither.
"""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from trainshed.core.errors import TrainshedError, explain
from trainshed.core.plan import SandboxFeatures
from trainshed.sandbox import preload
from trainshed.sandbox.overlay import Overlay, mount_points
from trainshed.system import linux, paths
from trainshed.system.files import is_within, real_paths_of

SWITCH = "TRAINSHED_OPEN_SYSTEM"

_GUARD_VARIABLE = "TRAINSHED_SYSTEM_FOLDERS"  # as in `in_job`'s `startup`
_PROGRAMS_AND_SETTINGS = ("/usr", "/usr/local", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc")
# A package manager's records must not list a package whose files have ended with a host.
_PACKAGE_RECORDS = ("/var/lib/dpkg", "/var/lib/apt", "/var/lib/rpm", "/var/lib/dnf", "/var/lib/pacman")
_USERS_OWN = ("/usr/src", "/usr/local/src")  # containers often have their working folder there
_UPPER = "upper"


class Protection(NamedTuple):
    """Which real paths are protected. Of two that hold a file, the inner one decides."""

    folders: list[str]
    exceptions: list[str]


def protect(sandbox: SandboxFeatures, used: Iterable[str], scratch: Path) -> dict[str, str]:
    """Protect the system from the processes of the caller's sandbox, and return the variables that they need for it.

    `used` are texts that may be paths of the user's, which stay as they are. Overlays keep their changes in `scratch`.
    """
    protection = _protection(used)
    if sandbox.has_namespaces:
        _cover_all(protection, scratch)
    elif sandbox == preload.FEATURES:
        preload.protect(*protection)
    elif protection.folders:
        return {_GUARD_VARIABLE: json.dumps(protection)}
    return {_GUARD_VARIABLE: ""}  # a job that is started from inside another would inherit that one's


def changed_files(scratch: Path) -> Iterator[str]:
    """The system's files that were written or removed behind the overlays, but for Python's bytecode."""
    for upper in scratch.glob(f"*/{_UPPER}"):
        folder = upper.parent.name.replace("%", "/")
        for parent, _, names in os.walk(upper):
            if "__pycache__" not in parent:
                yield from (f"{folder}{parent.removeprefix(str(upper))}/{name}" for name in names)


def _protection(used: Iterable[str]) -> Protection:
    if os.environ.get(SWITCH) == "on":
        return Protection([], [])
    writable = [folder for folder in _PROGRAMS_AND_SETTINGS + _PACKAGE_RECORDS if os.access(folder, os.W_OK)]
    folders = sorted(real_paths_of(writable))
    if not folders:
        return Protection([], [])
    real_paths = real_paths_of([str(paths.home()), str(paths.cache()), *_USERS_OWN, *used])
    exceptions = [path for path in real_paths - set(folders) if any(is_within(path, folder) for folder in folders)]
    return Protection(folders, sorted(exceptions))


def _cover_all(protection: Protection, scratch: Path) -> None:
    """Cover each folder, unless the overlay on an outer one reaches it."""
    mounted = mount_points() if protection.folders else set()
    covered: list[str] = []
    for folder in protection.folders:
        if folder in mounted or not any(is_within(folder, outer) for outer in covered):
            kept = [path for path in {*mounted, *protection.exceptions} - {folder} if is_within(path, folder)]
            try:
                _cover(folder, kept, scratch / folder.replace("/", "%"))
            except OSError as error:
                raise TrainshedError(
                    f"Cannot protect the machine's {folder} ({explain(error)}). {SWITCH}=on does without that."
                ) from None
            covered.append(folder)


def _cover(folder: str, kept: list[str], scratch: Path) -> None:
    """Put an overlay on a folder, or else make it read-only. The `kept` paths below it stay as they are."""
    original = os.open(folder, os.O_PATH)
    try:
        overlay = Overlay(scratch)
        overlay.upper.chmod(os.stat(original).st_mode)
        try:
            overlay.mount(folder, folder)
        except OSError:  # as when the home lies on NFS, or on another overlay
            linux.make_read_only(folder)
        for path in kept:
            is_outermost = not any(is_within(path, other) for other in kept if other != path)
            if is_outermost and os.path.exists(path):
                source = f"/proc/self/fd/{original}{path.removeprefix(folder)}"
                linux.mount(source, path, flags=linux.MS_BIND | linux.MS_REC)
    finally:
        os.close(original)

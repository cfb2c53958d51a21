"""Keeping what a job does to installed packages from every other job, and from the user's own Python."""

import errno
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from trainshed.runtimes.virtual_env import GUARDED_VARIABLE, VirtualEnv
from trainshed.sandbox.overlay import Overlay, mount_points


class OwnEnvironment(NamedTuple):
    environment: VirtualEnv
    variables: dict[str, str]  # that its processes need


def behind_overlays(cached: VirtualEnv, inherited: Sequence[str], scratch: Path, borrower: str) -> OwnEnvironment:
    """The environment for a process that has a mount namespace of its own."""
    uncovered = _cover(inherited, scratch / "inherited")
    try:
        Overlay(scratch).mount(str(cached.prefix), str(cached.prefix))
    except OSError:
        return on_a_copy(cached, uncovered, scratch / "layer", borrower)
    return guarding(cached, uncovered, scratch / "layer") if uncovered else OwnEnvironment(cached, {})


def on_a_copy(cached: VirtualEnv, inherited: Sequence[str], prefix: Path, borrower: str) -> OwnEnvironment:
    """The environment for a process with no overlays. The user's own packages may be too large to copy."""
    from trainshed.runtimes import working_copies

    try:
        copy = VirtualEnv(working_copies.borrow(cached.prefix, borrower), cached.interpreter)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EROFS):
            raise
        return guarding(cached, [str(cached.prefix), *inherited], prefix)  # a cache that may only be read
    return guarding(copy, inherited, prefix)


def guarding(base: VirtualEnv, folders: Sequence[str], prefix: Path) -> OwnEnvironment:
    """A layer on `base`, whose interpreters refuse to write to these folders."""
    return OwnEnvironment(base.layer(prefix), {GUARDED_VARIABLE: os.pathsep.join(_writable(folders))})


def replace_guard(variables: dict[str, str], scratch: Path) -> None:
    """In a mount namespace of one's own, put overlays on the guarded folders, which then need no guard."""
    folders = variables.get(GUARDED_VARIABLE, "").split(os.pathsep)
    variables[GUARDED_VARIABLE] = os.pathsep.join(_cover(folders, scratch / f"overlays-{os.urandom(8).hex()}"))


def _cover(folders: Iterable[str], scratch: Path) -> list[str]:
    """Put each folder that could be written to behind an overlay. Returns those for which that cannot be done."""
    uncovered = []
    for number, folder in enumerate(_writable(folders)):
        if any(point.startswith(f"{folder}/") for point in mount_points()):
            uncovered.append(folder)
            continue
        try:
            Overlay(scratch / str(number)).mount(folder, folder)
        except OSError:
            uncovered.append(folder)
    return uncovered


def _writable(folders: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(os.path.realpath(folder) for folder in folders if os.access(folder, os.W_OK)))

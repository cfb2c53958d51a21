"""Keeping what a job does to installed packages from every other job, and from the user's own Python.

The best protection is an overlay, which needs a mount namespace. Failing that, the job gets a working copy of the
cached environment. What can be neither covered nor copied is guarded: the job gets a layer on top, which takes its
installs, and whose interpreters refuse to write to the folders below.
"""

import errno
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from trainshed.runtimes.api import Workspace
from trainshed.runtimes.virtual_env import VirtualEnv
from trainshed.sandbox.overlay import Overlay, mount_points


class OwnEnvironment(Struct, frozen=True):
    """An environment in which installs and edits end with the job or the model."""

    environment: VirtualEnv
    guarded_folders: list[str]


def isolate(cached: VirtualEnv, inherited: Sequence[str], workspace: Workspace) -> OwnEnvironment:
    """Protect the cached environment and the `inherited` folders, as well as the sandbox allows."""
    if not workspace.sandbox.has_namespaces:
        return _on_a_copy(cached, inherited, workspace.scratch, workspace.owner)
    if workspace.is_inside:
        return _behind_overlays(cached, inherited, workspace.scratch, workspace.owner)
    # Each process that enters a sandbox will `cover` these folders for itself.
    return _guarded(cached, [str(cached.prefix), *inherited], workspace.scratch)


def cover(folders: Iterable[str], scratch: Path) -> list[str]:
    """Put each folder that could be written to behind an overlay. Returns those for which that cannot be done."""
    uncovered = []
    for number, folder in enumerate(_writable(folders)):
        has_mounts_below = any(point.startswith(f"{folder}/") for point in mount_points())
        if has_mounts_below:
            uncovered.append(folder)
            continue
        try:
            Overlay(scratch / str(number)).mount(folder, folder)
        except OSError:
            uncovered.append(folder)
    return uncovered


def _behind_overlays(cached: VirtualEnv, inherited: Sequence[str], scratch: Path, owner: str) -> OwnEnvironment:
    """The environment for a process that has a mount namespace of its own."""
    uncovered = cover(inherited, scratch / "inherited")
    try:
        Overlay(scratch).mount(str(cached.prefix), str(cached.prefix))
    except OSError:
        return _on_a_copy(cached, uncovered, scratch / "layer", owner)
    if uncovered:
        return _guarded(cached, uncovered, scratch / "layer")
    return OwnEnvironment(cached, [])


def _on_a_copy(cached: VirtualEnv, inherited: Sequence[str], layer: Path, owner: str) -> OwnEnvironment:
    """The environment for a process with no overlays. The user's own packages may be too large to copy."""
    from trainshed.runtimes import working_copies  # a job with overlays does without

    try:
        copy = VirtualEnv(working_copies.borrow(cached.prefix, owner), cached.interpreter)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EROFS):
            raise
        return _guarded(cached, [str(cached.prefix), *inherited], layer)  # a cache that may only be read
    return _guarded(copy, inherited, layer)


def _guarded(base: VirtualEnv, folders: Sequence[str], layer: Path) -> OwnEnvironment:
    """A new layer on `base`, whose interpreters must refuse to write to these folders."""
    return OwnEnvironment(base.layer(layer), _writable(folders))


def _writable(folders: Iterable[str]) -> list[str]:
    """The real paths of those that this user could write to, each once."""
    return list(dict.fromkeys(os.path.realpath(folder) for folder in folders if os.access(folder, os.W_OK)))

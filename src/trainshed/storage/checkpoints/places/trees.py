"""Copying and removing trees of checkpoints on disk. A *leaf* is a file, a link or an empty folder."""

import os
import stat
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from trainshed.storage.checkpoints.places import layout
from trainshed.system.files import copy_file, remove_tree


def copy_leaf(source: Path, target: Path) -> None:
    """Copy a file or a link."""
    if source.is_symlink():
        target.symlink_to(os.readlink(source))
    else:
        copy_file(source, target)


def copy_tree(
    source: Path,
    target: Path,
    is_wanted: Callable[[str], bool] = lambda _: True,
    copy: Callable[[Path, Path], None] = copy_leaf,
) -> dict[str, int]:
    """Copy files, links and folders over whatever `target` holds. Returns the sizes of the leaves, by name."""
    sizes = {}
    prefixes = [""]
    while prefixes:
        prefix = prefixes.pop()
        listed = os.listdir(source / prefix)
        if prefix and not listed:
            sizes[prefix[:-1]] = 0
        for entry in listed:
            name = prefix + entry
            if not is_wanted(name):
                continue
            status = os.lstat(source / name)
            if stat.S_ISDIR(status.st_mode):
                make_folder(target / name)
                prefixes.append(f"{name}/")
            else:
                remove(target / name)
                copy(source / name, target / name)
                sizes[name] = status.st_size
    return sizes


def is_folder(path: Path) -> bool:
    """Whether a path is a folder, and no link to one."""
    return path.is_dir() and not path.is_symlink()


def make_folder(path: Path) -> None:
    """Make a folder, in place of any file or link of its name."""
    if not is_folder(path):
        path.unlink(missing_ok=True)
        path.mkdir()


def make_parents(top: Path, name: str) -> None:
    """Make the folders that hold a name. None is reached through a link, so nothing can land outside `top`."""
    for parent in layout.parents_of(name):
        make_folder(top / parent)


def remove(path: Path) -> None:
    """Remove whatever is at a path."""
    if is_folder(path):
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)


def fill_host_folders(restored: Path, folders: Mapping[str, Path]) -> None:
    """Fill the hosts' empty folders from `restored`, a copy of a place. The copy itself is moved to the first host."""
    (first_host, first), *others = folders.items()
    for host, folder in others:
        copy_tree(restored, folder, partial(layout.is_for_host, host=host))
        adopt_own_versions(folder, host)
    restored.replace(first)
    adopt_own_versions(first, first_host)


def adopt_own_versions(folder: Path, host: str) -> None:
    """Turn a copy of a place into one host's folder.

    The host's own versions replace the shared ones, and the rest of Trainshed's files are removed.
    """
    own = folder / layout.own_version(host, "")
    if is_folder(own):
        copy_tree(own, folder, copy=os.replace)
    remove(folder / layout.OWN_FOLDER)

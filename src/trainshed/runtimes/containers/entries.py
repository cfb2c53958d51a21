"""Copying files to and from an image, whose links mean nothing on the machine."""

import shutil
from pathlib import Path

from trainshed.system.files import copy_file


def copy_entry(entry: Path, target: Path) -> None:
    """Copy a file, a folder or a link to the new path `target`, following no link."""
    if entry.is_symlink():
        target.symlink_to(entry.readlink())
    elif entry.is_dir():
        shutil.copytree(entry, target, symlinks=True, copy_function=copy_file)
    elif entry.is_file():
        copy_file(entry, target)

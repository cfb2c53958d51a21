"""Adding a user's code to files whose links must not be followed, such as an image's or a model's."""

import shutil
from pathlib import Path

from trainshed.runtimes.containers.root import Root
from trainshed.system.files import copy_file


def copy_entries(code: Path, root: Root, folder: str) -> None:
    """Copy each entry of `code` into a folder of `root`, in the place of any of its name. The others there stay."""
    root.make_folder(folder)
    for entry in code.iterdir():
        target = root.clear(f"{folder}/{entry.name}")
        if entry.is_symlink():
            target.symlink_to(entry.readlink())
        elif entry.is_dir():
            shutil.copytree(entry, target, symlinks=True, copy_function=copy_file)
        elif entry.is_file():
            copy_file(entry, target)

"""Adding a user's code to files whose links must not be followed, such as an image's or a model's."""

from pathlib import Path

from trainshed.runtimes.containers.entries import copy_entry
from trainshed.runtimes.containers.root import Root


def copy_entries(code: Path, root: Root, folder: str) -> None:
    """Copy each entry of `code` into a folder of `root`, in the place of any of its name. The others there stay."""
    root.make_folder(folder)
    for entry in code.iterdir():
        target = root.clear(f"{folder}/{entry.name}")
        copy_entry(entry, target)

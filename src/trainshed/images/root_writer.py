"""Writing an image's file system, with hard links to the files of its layers."""

import errno
import os
import stat
from pathlib import Path

from trainshed.images.entries import Entry, Type, set_attributes
from trainshed.images.file_tree import FileTree
from trainshed.images.limits import FOLDER_BYTES, Budget
from trainshed.system.files import copy_content

_NO_LINK = (errno.EMLINK, errno.EPERM, errno.EXDEV, errno.EOPNOTSUPP)
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY


class RootWriter:
    """Writes one tree into a new folder.

    Each path is made exactly once, in a folder that was made here, so nothing is written through a link.
    """

    def __init__(self, layers: Path, budget: Budget) -> None:
        self.size = 0  # beyond what is shared with the layers
        self.has_owners = True
        self.devices: list[str] = []  # they are left out, since whoever reached one could use the machine's device
        self._layers = os.fsencode(layers)
        self._budget = budget

    def write(self, tree: FileTree, root: Path) -> None:
        root.mkdir(parents=True)
        descriptor = os.open(root, _OPEN_FOLDER)
        try:
            folders = []
            for path, entry in tree.walk():
                self._make(path, entry, descriptor)
                if entry.type is Type.FOLDER:
                    folders.append((path, entry))
            # Last and from the bottom up, since a mode may forbid writing in a folder, or passing through it.
            for path, entry in reversed(folders):
                self.has_owners &= set_attributes(path, entry, descriptor)
        finally:
            os.close(descriptor)

    def _make(self, path: bytes, entry: Entry, root: int) -> None:
        if entry.type is Type.FILE:
            self._link_or_copy(path, entry, root)
        elif entry.type is Type.FOLDER:
            self.size += FOLDER_BYTES
            if path != b".":
                os.mkdir(path, stat.S_IRWXU, dir_fd=root)
        elif entry.type is Type.SYMBOLIC_LINK:
            os.symlink(entry.target, path, dir_fd=root)
            self.has_owners &= set_attributes(path, entry, root)
        elif entry.type is Type.FIFO:
            os.mkfifo(path, dir_fd=root)
            self.has_owners &= set_attributes(path, entry, root)
        else:
            self.devices.append("/" + os.fsdecode(path))

    def _link_or_copy(self, path: bytes, entry: Entry, root: int) -> None:
        content = os.path.join(self._layers, entry.target)
        try:
            os.link(content, path, dst_dir_fd=root)
        except OSError as error:
            if error.errno not in _NO_LINK:
                raise
            self._copy(os.fsdecode(content), path, root)
            self.has_owners &= set_attributes(path, entry, root)

    def _copy(self, content: str, path: bytes, root: int) -> None:
        """Copy a file, where the file system makes no hard links, or no more of them."""
        size = os.stat(content).st_size
        self._budget.spend(size)
        self.size += size
        with open(content, "rb") as source:
            target = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=root)
            try:
                copy_content(source.fileno(), target, size)
            finally:
                os.close(target)

"""The folder that an image's processes see as `/`, as seen from outside."""

import errno
import os
from collections.abc import Mapping
from pathlib import Path, PurePath

from msgspec import Struct
from msgspec.structs import replace

from trainshed.system.files import is_within, remove_tree
from trainshed.system.links import follow_links


class Root(Struct, frozen=True):
    """An image's file system. Its links must never be followed from the machine's own root."""

    folder: str
    scratch: str = ""  # beside it, for what its processes need and must not see
    shown: dict[str, str] = {}  # the machine's files and folders that appear in it, by their paths there

    def resolve(self, path: str) -> str:
        """A path of the image, with its links followed as the processes would. Raises OSError for a loop."""
        current = follow_links(path, self._place)
        if current is None:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        return current

    def on_disk(self, path: str) -> Path:
        """Where a path of the image lies on the machine, with its links followed."""
        return Path(self._place(self.resolve(path)))

    def showing(self, sources: Mapping[str, str]) -> "Root":
        """The root with places for more of the machine's files and folders, given by their paths in the image."""
        root = self
        for path, source in sources.items():
            if os.path.isdir(source):
                root.make_folder(path)
            else:
                root.write(path)
            root = replace(root, shown=root.shown | {root.resolve(path): os.path.realpath(source)})
        return root

    def read(self, path: str) -> str:
        """The text of a file of the image. Empty if there is none."""
        file = self.on_disk(path)
        return file.read_text(errors="replace") if file.is_file() else ""

    def make_folder(self, path: str, mode: int = 0o755) -> Path:
        """Make a folder in the image unless it has one there, whatever this process's umask. Returns it on disk."""
        folder = self.on_disk(path)
        missing = [each for each in (folder, *folder.parents) if not each.is_dir()]
        for each in reversed(missing):
            each.mkdir()
            each.chmod(mode if each == folder else 0o755)
        return folder

    def clear(self, path: str) -> Path:
        """Remove what the image has at a path, be that a link, and make the folder above. Returns it on disk."""
        folder, name = os.path.split(path)
        entry = self.make_folder(folder) / name
        if entry.is_dir() and not entry.is_symlink():
            remove_tree(entry)
        else:
            entry.unlink(missing_ok=True)
        return entry

    def write(self, path: str, content: bytes = b"") -> Path:
        """Put a new file in the place of whatever the image has at a path. Returns it on disk."""
        file = self.clear(path)
        file.write_bytes(content)
        file.chmod(0o644)
        return file

    def which(self, program: str, search_path: str, working_folder: str = "/") -> str | None:
        """The path, in the image, of the executable file that a command's first word names."""
        folders = [""] if "/" in program else search_path.split(os.pathsep)
        for folder in folders:
            path = os.path.join(working_folder, folder, program)
            file = self.on_disk(path)
            if file.is_file() and os.access(file, os.X_OK):
                return str(PurePath(path))
        return None

    def _place(self, path: str) -> str:
        """Where a path that has no links on its way lies on the machine."""
        for shown_at in sorted(self.shown, reverse=True):  # the innermost first
            if is_within(path, shown_at):
                return self.shown[shown_at] + path.removeprefix(shown_at)
        return self.folder + path

"""A host's own root folder: the cached image, with a layer that takes whatever its processes write."""

import errno
import os
import subprocess
from pathlib import Path

from trainshed.core.errors import TrainshedError, explain
from trainshed.core.reporter import Reporter
from trainshed.sandbox.overlay import Overlay
from trainshed.storage.transfers.meter import Meter
from trainshed.system.files import remove_tree

_MOST_LINKS = 40  # that Linux follows in one path


class Root:
    """A folder that an image's processes see as `/`. An image's links must never be followed from the machine's."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def on_disk(self, path: str) -> Path:
        """Where a path of the image lies on the machine, with its links followed as the processes would."""
        pending = path.split("/")[::-1]
        found: list[str] = []
        links = 0
        while pending:
            name = pending.pop()
            if name == "..":
                del found[-1:]
            elif name not in ("", "."):
                entry = os.path.join(self.folder, *found, name)
                if not os.path.islink(entry):
                    found.append(name)
                    continue
                links += 1
                if links > _MOST_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                target = os.readlink(entry)
                pending += target.split("/")[::-1]
                if target.startswith("/"):
                    found = []
        return Path(self.folder, *found)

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
                return path
        return None


def make_root(cached: str, scratch: Path, reporter: Reporter, *, may_mount: bool) -> Root:
    """Make a root in `scratch` that can be changed with no harm to the cached one: an overlay, or else a copy."""
    folder = scratch / "root"
    folder.mkdir(parents=True)
    folder.chmod(0o755)
    if may_mount:
        overlay = Overlay(scratch)
        overlay.upper.chmod(0o755)  # which is the mode of the root that the processes see
        try:
            overlay.mount(cached, str(folder))
        except OSError as error:
            reporter.warn(f"The image is copied, since no overlay could be put on it ({explain(error)})")
        else:
            return Root(str(folder))
    with Meter("Copying the image", 0, reporter):
        _copy(cached, folder)
    folder.chmod(0o755)
    return Root(str(folder))


def _copy(cached: str, folder: Path) -> None:
    """Copy a root with its owners and hard links, which Python's own functions would lose."""
    command = ["cp", "-a", f"{cached}/.", str(folder)]
    copying = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if copying.returncode:
        cause = copying.stderr.decode(errors="replace").partition("\n")[0]
        raise TrainshedError(f"Cannot copy the image to {folder}: {cause}")

"""A folder that can be written to without changing the original, and without a copy."""

import os
import stat
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from trainshed.system import cgroups, linux


class Overlay:
    """An overlay file system, which keeps its changes in `scratch`.

    What is put in `upper` before `mount` covers the original's entries of the same name.
    """

    def __init__(self, scratch: Path) -> None:
        self.upper = scratch / "upper"
        self._work = scratch / "work"
        self.upper.mkdir(parents=True)
        self._work.mkdir()

    def hide(self, name: str) -> None:
        """Leave one of the original's entries out. Call it before `mount`."""
        os.mknod(self.upper / name, stat.S_IFCHR, 0)

    def mount(self, original: str, target: str) -> None:
        """Show `original` at `target`. Raises OSError where the kernel or a file system does not allow it."""
        with ExitStack() as stack:
            # Through descriptors, because commas and colons in a path would be read as options.
            options = []
            for key, path in (("lowerdir", original), ("upperdir", self.upper), ("workdir", self._work)):
                descriptor = os.open(path, os.O_PATH)
                stack.callback(os.close, descriptor)
                options.append(f"{key}=/proc/self/fd/{descriptor}")
            # Without `volatile`, the host's exit would wait for the whole disk to be synced.
            options += ["volatile", "redirect_dir=on" if _is_real_root() else "userxattr"]
            linux.mount("overlay", target, "overlay", options=",".join(options))


def mount_points() -> set[str]:
    """Every path on which something is mounted. An overlay does not show what is mounted below its original."""
    points = set()
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        points.add(cgroups.unescaped(line.split(b" ")[4]))
    return points


@cache
def _is_real_root() -> bool:
    """Whether this process is outside any user namespace, so that its right to mount is the machine's own."""
    return Path("/proc/self/uid_map").read_text().split() == ["0", "0", "4294967295"]

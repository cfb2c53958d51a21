"""Run a command as `nobody`. Started by root: `as_nobody.py NEEDED_PATH... -- COMMAND...`.

Python may live below a folder that only root can enter. In a mount namespace of this process's own,
each such folder is covered by an empty one that holds only what the command needs.
"""

import os
import stat
import sys
from pathlib import Path

from trainshed.system import linux

NOBODY = 65534


def outermost_closed_folder(path):
    """The first folder on the way to this path that other users cannot enter, if there is one."""
    for folder in reversed(path.parents):
        if folder.exists() and not folder.stat().st_mode & stat.S_IXOTH:
            return folder
    return None


def open_up(needed):
    """Let every user reach these paths, in a new mount namespace."""
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    handles = {path: os.open(path, os.O_PATH) for path in needed}
    for path in needed:
        closed = outermost_closed_folder(path)
        if closed:
            linux.mount("tmpfs", str(closed), "tmpfs", options="mode=755")
    for path, handle in handles.items():
        if not path.exists():
            path.mkdir(parents=True)
            linux.mount(f"/proc/self/fd/{handle}", str(path), flags=linux.MS_BIND | linux.MS_REC)


def become_nobody(needed):
    """Make this process that user's, with these paths in its reach."""
    os.umask(0o022)
    open_up(sorted(Path(path).resolve() for path in needed))
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


if __name__ == "__main__":
    split = sys.argv.index("--")
    become_nobody(sys.argv[1:split])
    os.execvp(sys.argv[split + 1], sys.argv[split + 1 :])

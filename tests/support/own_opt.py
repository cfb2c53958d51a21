"""A tmpfs on /opt, so that a fault of the preloaded library cannot make the machine's own /opt/ml.

As a program, `own_opt.py COMMAND...` runs a command that way, and fails if the command makes anything there.
"""

import os
import subprocess
import sys
from pathlib import Path

from trainshed.runtimes import pip_settings
from trainshed.sandbox import namespaces
from trainshed.system import linux

OPT = "/opt"


def entries():
    """The names in /opt."""
    return sorted(os.listdir(OPT)) if os.path.isdir(OPT) else []


def cover_opt():
    """Give this process, which must have one thread, an /opt that anyone may write to.

    It is empty, unless this Python, this checkout or pip's wheels lie in the machine's.
    """
    needed = " ".join([sys.base_prefix, sys.prefix, __file__, *pip_settings.read().find_links])
    kept = [name for name in entries() if f"{OPT}/{name}" in needed]
    try:
        linux.unshare(linux.CLONE_NEWNS)
    except PermissionError:
        namespaces.enter_user_namespace()
        linux.unshare(linux.CLONE_NEWNS)
    linux.mount("", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    covered = os.open(OPT, os.O_PATH)
    linux.mount("tmpfs", OPT, "tmpfs", options="mode=1777")
    for name in kept:
        namespaces.uncover(Path(f"/proc/self/fd/{covered}", name), Path(OPT, name))
    os.close(covered)


if __name__ == "__main__":
    cover_opt()
    before = entries()
    status = subprocess.call(sys.argv[1:])
    if entries() != before:
        sys.exit(f"{OPT} now holds {entries()}")
    sys.exit(status)

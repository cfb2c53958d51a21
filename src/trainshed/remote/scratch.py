"""A daemon's folder. What its script saved and nobody fetched stays for a week."""

import os
from contextlib import suppress
from pathlib import Path

from trainshed.core.plan import Host
from trainshed.system import paths, scratch
from trainshed.system.files import remove_tree

_AREA = "stations"  # in the node's home. The manual sends users there for results that were not fetched
_KEPT_S = 7 * 24 * 3600


def claim(job: str) -> tuple[Path, int]:
    """Make a folder for one of the job's hosts. Returns it, and the lock that marks it as in use."""
    return scratch.claim(paths.home() / _AREA, job, kept_s=_KEPT_S)


def leave(folder: Path, host: Host, *, keep_saved: bool) -> None:
    """Remove the daemon's folder, or with `keep_saved` all of it but what the script may have written in its tree."""
    tree = Path(host.tree)
    with suppress(OSError):
        if not (keep_saved and os.path.exists(host.start_mark)):
            remove_tree(folder)
            return
        beside_tree = [path for path in Path(host.folder).iterdir() if path != tree]
        for path in (*beside_tree, tree / "input"):
            if path.is_dir() and not path.is_symlink():
                remove_tree(path)
            else:
                path.unlink(missing_ok=True)
        os.utime(folder)  # the week starts now

"""A daemon's folder. What its script saved and nobody fetched stays for a week."""

import os
from contextlib import suppress
from pathlib import Path

from trainshed.core.plan import Host
from trainshed.system import paths, scratch
from trainshed.system.files import remove_tree

_KEPT_S = 7 * 24 * 3600
_SAVED = ("model", "output", "checkpoints", "code")


def claim(job: str) -> tuple[Path, int]:
    return scratch.claim(paths.home() / "stations", job, kept_s=_KEPT_S)


def leave(folder: Path, host: Host, *, keep_saved: bool) -> None:
    saved = [Path(host.tree, name) for name in _SAVED]
    with suppress(OSError):
        if not (keep_saved and os.path.exists(host.start_mark)):
            remove_tree(folder)
            return
        for path in (*Path(host.folder).iterdir(), *Path(host.tree).iterdir()):
            if path not in (*saved, Path(host.tree)):
                remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        os.utime(folder)  # the week starts now

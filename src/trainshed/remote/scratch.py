"""A station's folder. What its script saved and nobody fetched stays for a week."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from trainshed.parts import paths
from trainshed.parts.files import remove_tree
from trainshed.parts.locks import is_locked, try_lock
from trainshed.vocabulary.plan import Host

_KEPT_S = 7 * 24 * 3600
_SAVED = ("model", "output", "checkpoints")


def claim(job: str) -> tuple[Path, int]:
    """A new folder, and the lock that marks it as in use."""
    area = paths.home() / "stations"
    area.mkdir(parents=True, exist_ok=True)
    for left in area.iterdir():
        with suppress(OSError):
            if time.time() - left.stat().st_mtime > _KEPT_S and not is_locked(left / "lock"):
                remove_tree(left)
    folder = Path(tempfile.mkdtemp(prefix=f"{job}-", dir=area))
    lock = try_lock(folder / "lock")
    assert lock is not None
    return folder, lock


def leave(folder: Path, host: Host, *, keep_saved: bool) -> None:
    saved = [Path(host.tree, name) for name in _SAVED]
    with suppress(OSError):
        if not (keep_saved and any(files for part in saved for _, _, files in os.walk(part))):
            remove_tree(folder)
            return
        for path in (*Path(host.folder).iterdir(), *Path(host.tree).iterdir()):
            if path not in (*saved, Path(host.tree)):
                remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        os.utime(folder)  # the week starts now

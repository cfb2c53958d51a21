"""A folder for one process's work, among those of others that may have been killed."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trainshed.system.files import remove_tree
from trainshed.system.locks import is_locked, try_lock


def claim(area: Path, name: str, *, kept_s: float) -> tuple[Path, int]:
    """A new folder, and the lock that marks it as in use. Those that have lain unused for `kept_s` are removed."""
    import tempfile  # a usual job only sweeps

    area.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # on a cluster's node, this makes the home
    area.mkdir(exist_ok=True)
    sweep(area, lambda folder: folder / "lock", kept_s)
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=area))
    lock = try_lock(folder / "lock")
    assert lock is not None
    return folder, lock


def sweep(area: Path, lock_of: Callable[[Path], Path], kept_s: float) -> None:
    """Remove each folder of `area` that has not changed for `kept_s`, unless its lock is held."""
    for folder in area.glob("*"):
        with suppress(OSError):
            age_s = time.time() - folder.stat().st_mtime
            if age_s > kept_s and not is_locked(lock_of(folder)):
                remove_tree(folder)

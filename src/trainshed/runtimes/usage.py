"""Which cached environments are in use, and when each last was. Several homes may share them."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from trainshed.system.files import remove_tree
from trainshed.system.locks import try_lock
from trainshed.system.paths import READY_MARK


def hold(prefix: Path, *, across_exec: bool = False) -> int | None:
    """Keep the environment from `remove` until this process ends, or closes the returned descriptor.

    Call it before looking whether the environment is built.
    """
    with suppress(OSError):  # from a cache that cannot be written, nothing is removed either
        prefix.parent.mkdir(parents=True, exist_ok=True)
        mark = os.open(_mark(prefix), os.O_RDONLY | os.O_CREAT, 0o666)
        fcntl.flock(mark, fcntl.LOCK_SH)
        os.set_inheritable(mark, across_exec)
        os.utime(mark)
        return mark
    return None


def copies_of(prefix: Path) -> Path:
    """The folder of the environment's working copies, which go with it."""
    return prefix.parent.with_name("working-copies") / prefix.name


def additions_of(prefix: Path) -> Path:
    """The folder of the environment's additions. It lies with the working copies, to be counted and removed as they."""
    return copies_of(prefix) / "additions"


def last_used(prefix: Path) -> float:
    """When the environment was last held, or else built."""
    return max(path.stat().st_mtime for path in (prefix, _mark(prefix)) if path.exists())


def is_in_use(prefix: Path) -> bool:
    """Whether any process holds the environment."""
    if not _mark(prefix).exists():
        return False
    lock = try_lock(_mark(prefix))
    if lock is None:
        return True
    os.close(lock)
    return False


def remove(prefix: Path) -> bool:
    """Remove the environment with its working copies. Returns False, and leaves it, if it is in use."""
    lock = try_lock(_mark(prefix))
    if lock is None:
        return False
    try:
        (prefix / READY_MARK).unlink(missing_ok=True)  # first, so that what is left of it is never taken for whole
        remove_tree(copies_of(prefix))
        remove_tree(prefix)
    finally:
        os.close(lock)
    return True


def _mark(prefix: Path) -> Path:
    """The file that users of the environment lock and touch."""
    return prefix.with_name(f"{prefix.name}.used")

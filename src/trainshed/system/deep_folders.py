"""Walking a folder of any depth: past the longest path that the system takes, and past Python's recursion limit."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple  # not msgspec, since `make` loads this module before that is installed

_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Found(NamedTuple):
    """An entry of a folder. The descriptor `parent` is valid until the walk goes on."""

    parent: int
    name: str
    status: os.stat_result


class _Level(NamedTuple):
    """A folder that the walk is in, and the names in it that are still to come."""

    name: str
    status: os.stat_result
    names: list[str]


def walk_bottom_up(root: Path, on_error: Callable[[OSError], None], *, unlock: bool = False) -> Iterator[Found]:
    """Yield everything below `root`, each folder after its content. Links are not followed.

    With `unlock`, the owner first gets back full access to each folder. An entry that cannot be read is passed to
    `on_error`. One descriptor is open at a time, and the walk returns through "..": it raises OSError if that
    leads elsewhere, because a folder was moved.
    """
    current, top = _enter(None, str(root), os.lstat(root).st_mode, unlock)
    levels = [top]
    try:
        while levels[-1].names or len(levels) > 1:
            if not levels[-1].names:
                finished = levels.pop()
                current = _switch(current, os.open("..", _OPEN_FOLDER, dir_fd=current))
                if not os.path.samestat(os.fstat(current), levels[-1].status):
                    raise OSError(errno.ESTALE, "A folder was moved while it was being read", str(root))
                yield Found(current, finished.name, finished.status)
                continue
            name = levels[-1].names.pop()
            try:
                status = os.lstat(name, dir_fd=current)
                if stat.S_ISDIR(status.st_mode):
                    inner, level = _enter(current, name, status.st_mode, unlock)
                    if level.names:
                        current = _switch(current, inner)
                        levels.append(level)
                        continue
                    os.close(inner)
            except OSError as error:
                on_error(error)
                continue
            yield Found(current, name, status)
    finally:
        os.close(current)


def _enter(parent: int | None, name: str, mode: int, unlock: bool) -> tuple[int, _Level]:
    """Open a folder and list it."""
    has_full_access = mode & stat.S_IRWXU == stat.S_IRWXU
    if unlock and stat.S_ISDIR(mode) and not has_full_access:
        with suppress(PermissionError):  # another user's folder may still let us in
            os.chmod(name, stat.S_IMODE(mode) | stat.S_IRWXU, dir_fd=parent)
    descriptor = os.open(name, _OPEN_FOLDER, dir_fd=parent)
    try:
        # Looking up "." fails in a folder that may be listed but not searched, from which ".." is no way back.
        return descriptor, _Level(name, os.stat(".", dir_fd=descriptor), os.listdir(descriptor))
    except OSError:
        os.close(descriptor)
        raise


def _switch(old: int, new: int) -> int:
    """Close the descriptor of the folder that the walk leaves, and return that of the next."""
    os.close(old)
    return new

"""Keeping other users out of the home and the cache, whoever made them."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from trainshed.core.errors import InputError

_OTHERS_RIGHTS = stat.S_IRWXG | stat.S_IRWXO  # the group's bits are also the mask of an access control list
_SYSTEM_MOUNTS = ("/var/tmp", "/dev/shm", "/dev/mqueue", "/run/lock", "/run/shm")  # and all at the top, such as /tmp


def close_to_others(folder: Path, variable: str) -> None:
    """Take away all rights but the owner's, or refuse the folder that `variable` names. A missing one is fine."""
    try:
        status = folder.stat()
    except OSError:
        return  # whoever goes on to use it says why that fails
    if not (stat.S_ISDIR(status.st_mode) and status.st_mode & _OTHERS_RIGHTS):
        return
    obstacle = _close(folder, status)
    if obstacle:
        raise InputError(
            f"Other users can enter {folder}, which would hold your secrets, and it cannot be closed to them:"
            f" {obstacle}. Set {variable} to a folder of your own, such as a new one."
        )


def _close(folder: Path, status: os.stat_result) -> str | None:
    """Change the folder's mode. Returns why that cannot or must not be done, if so."""
    try:
        if _is_shared(folder, status):
            return "it is meant for all users, or holds files of theirs"
        folder.chmod(stat.S_IMODE(status.st_mode) & ~_OTHERS_RIGHTS)
    except OSError as error:
        if error.errno == errno.EROFS:  # no secret can be written there
            return None
        return error.strerror if status.st_uid == os.geteuid() else "it belongs to another user"
    if folder.stat().st_mode & _OTHERS_RIGHTS:
        return "its file system keeps no permissions"
    return None


def _is_shared(folder: Path, status: os.stat_result) -> bool:
    """Whether closing the folder would lock other users out of their own, as closing /tmp or /home would."""
    is_root = folder == folder.parent
    is_sticky = status.st_mode & stat.S_ISVTX
    if is_root or (is_sticky and not _is_a_disk_of_its_own(folder)):
        return True
    owners = set()
    for entry in folder.iterdir():
        with suppress(FileNotFoundError):
            owners.add(entry.lstat().st_uid)
    other_users = owners - {0, status.st_uid, os.geteuid()}
    return bool(other_users)


def _is_a_disk_of_its_own(folder: Path) -> bool:
    """Whether a file system was mounted here for this purpose. A new tmpfs has the mode of /tmp unasked."""
    real = folder.resolve()
    is_at_the_top = real.parent == Path("/")
    return real.is_mount() and not is_at_the_top and str(real) not in _SYSTEM_MOUNTS

"""What a layer lists, and giving a file the owner, mode and time that are listed for it."""

import errno
import os
import stat
from enum import IntEnum

from msgspec import Struct

_MAX_ID = 2**32 - 2
_MAX_TIME = 2**33
_READ_FOLDER = stat.S_IRUSR | stat.S_IXUSR
_SET_ID_BITS = stat.S_ISUID | stat.S_ISGID


class Type(IntEnum):
    FILE = 0
    FOLDER = 1
    SYMBOLIC_LINK = 2
    HARD_LINK = 3
    FIFO = 4
    DEVICE = 5


class Entry(Struct, array_like=True, frozen=True, gc=False):
    """An entry of a layer. Paths are bytes, since they need not be valid in any encoding."""

    path: bytes  # relative to the root, without ".."
    type: Type
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    modified_at: int = 0
    target: bytes = b""  # a link's text or path; for a file, where its content is, relative to the layers' folder


def is_valid_id(number: int) -> bool:
    """Whether a user or a group can have this number."""
    return 0 <= number <= _MAX_ID


def storable_time(seconds: float) -> int:
    """The nearest time that file systems can store."""
    return int(max(0, min(seconds, _MAX_TIME)))


def set_attributes(path: str | bytes, entry: Entry, folder: int) -> bool:
    """Give the entry's attributes to `path` in the open folder. Returns whether it has the entry's owner too.

    No file gets a set-id bit, with which whoever reaches it could act as its owner on this machine.
    """
    has_owner = _set_owner(path, entry, folder)
    os.utime(path, (entry.modified_at, entry.modified_at), dir_fd=folder, follow_symlinks=False)
    if entry.type is not Type.SYMBOLIC_LINK:
        mode = entry.mode if entry.type is Type.FOLDER else entry.mode & ~_SET_ID_BITS
        if not has_owner:  # the one user stands in for all of the image's, and root among them reads everything
            mode |= _READ_FOLDER if entry.type is Type.FOLDER else stat.S_IRUSR
        os.chmod(path, mode, dir_fd=folder)
    return has_owner


def _set_owner(path: str | bytes, entry: Entry, folder: int) -> bool:
    if os.geteuid() != 0:
        return False
    try:
        os.chown(path, entry.uid, entry.gid, dir_fd=folder, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EINVAL):  # on NFS, and in a user namespace that lacks this user
            raise
        return False
    return True

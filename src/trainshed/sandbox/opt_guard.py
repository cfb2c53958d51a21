"""Keeping programs that bypass the preloaded library, such as static ones, from making the machine's own /opt/ml.

That is needed only for a user who may write to /opt, as root in a container may. Landlock then lets the host make
folders only below those that exist beside the way to /opt/ml. Its rules cannot name one entry, so they also refuse a
new /data. The library passes such a refusal on to a thread here, which is under no rules, and makes any other folder.
"""

import errno
import os
import socket
import struct
import threading
from contextlib import suppress
from pathlib import Path

from trainshed.core.sagemaker import OPT_ML
from trainshed.system import linux

# From linux/landlock.h
_SYS_CREATE_RULESET = 444
_SYS_ADD_RULE = 445
_SYS_RESTRICT_SELF = 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_MAKE_FOLDER = 1 << 7
_MOVE_BETWEEN_FOLDERS = 1 << 13
_OLDEST_VERSION = 2  # the first would forbid every move between folders
_RULE = struct.Struct("=Qi")  # the rights, and the folder's descriptor

_NUMBER = struct.Struct("i")  # a request is a mode and then a path; its answer is 0 or an errno
_LONGEST_REQUEST = _NUMBER.size + 4096


def is_needed() -> bool:
    """Whether this user could make the machine's /opt/ml."""
    nearest = next(path for path in (Path(OPT_ML), *Path(OPT_ML).parents) if path.exists())
    return nearest != Path(OPT_ML) and os.access(nearest, os.W_OK)


def is_possible() -> bool:
    """Whether the kernel has Landlock, as of Linux 5.19."""
    try:
        return linux.system_call("landlock", _SYS_CREATE_RULESET, 0, 0, _ASK_VERSION) >= _OLDEST_VERSION
    except OSError:
        return False


def install(folder: Path) -> str | None:
    """Put this thread, and all that it starts from now on, under the rules, if they are needed and possible.

    Returns the path of the socket, made in `folder`, at which the library may then ask for folders.
    """
    if not (is_needed() and is_possible()):
        return None
    forbidden = Path(OPT_ML).resolve()
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    descriptor = os.open(folder, os.O_PATH)
    listener.bind(f"/proc/self/fd/{descriptor}/guard")  # the folder's own path may be too long for an address
    os.close(descriptor)
    listener.listen()
    threading.Thread(target=_make_folders, args=[listener, forbidden], daemon=True).start()
    _restrict(forbidden)
    return f"{folder}/guard"


def _restrict(forbidden: Path) -> None:
    handled = struct.pack("Q", _MAKE_FOLDER | _MOVE_BETWEEN_FOLDERS)
    ruleset = linux.system_call("landlock", _SYS_CREATE_RULESET, handled, len(handled), 0)
    try:
        _allow(ruleset, "/", _MOVE_BETWEEN_FOLDERS)
        way = [str(folder) for folder in forbidden.parents]
        for folder in way:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False) and entry.path not in way:
                        _allow(ruleset, entry.path, _MAKE_FOLDER)
        try:
            linux.system_call("landlock", _SYS_RESTRICT_SELF, ruleset, 0)
        except PermissionError:
            linux.forgo_new_privileges()  # what the kernel asks of a process that has none
            linux.system_call("landlock", _SYS_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, folder: str, rights: int) -> None:
    with suppress(OSError):  # it has just been deleted, or is a mount that does not answer
        descriptor = os.open(folder, os.O_PATH)
        try:
            linux.system_call("landlock", _SYS_ADD_RULE, ruleset, _PATH_BENEATH, _RULE.pack(rights, descriptor), 0)
        finally:
            os.close(descriptor)


def _make_folders(listener: socket.socket, forbidden: Path) -> None:
    """Answer the library's requests for as long as this process lives."""
    while True:
        with suppress(OSError, struct.error), listener.accept()[0] as connection:  # the caller may have been killed
            request = connection.recv(_LONGEST_REQUEST)
            (mode,) = _NUMBER.unpack_from(request)
            path = os.fsdecode(request[_NUMBER.size :].partition(b"\0")[0])
            connection.send(_NUMBER.pack(_make_folder(path, mode, forbidden)))


def _make_folder(path: str, mode: int, forbidden: Path) -> int:
    if Path(os.path.realpath(path)) == forbidden:
        return errno.EACCES
    try:
        os.mkdir(path, mode)
    except OSError as error:
        return error.errno or errno.EACCES
    return 0

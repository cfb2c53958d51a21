"""Asking the kernel who has a file open for writing."""

import fcntl
import os
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from trainshed.storage.checkpoints.host.scan import scan


def open_to_read(path: str) -> BinaryIO:
    """Open a file that the script may meanwhile have replaced by a link or a FIFO, without following or waiting."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK))


def keep_writers_out(file: BinaryIO) -> bool | None:
    """Take a lease on a file: until it is closed, whoever opens it for writing waits.

    Returns False if a writer has it open already, and None if the system has no leases.
    """
    if sys.platform != "linux":
        return None
    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a writer that comes now must not end us with SIGIO
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def inodes_being_written(folder: str) -> Iterator[int]:
    """The inodes of the files below a folder that any process has open for writing."""
    for name, status in scan(folder).found.items():
        if stat.S_ISREG(status.st_mode):
            with suppress(OSError), open_to_read(f"{folder}/{name}") as file:
                if keep_writers_out(file) is False:
                    yield status.st_ino


def is_open_for_appending(name: str, status: os.stat_result) -> bool:
    """Whether a process of ours has this file open with O_APPEND. Looks through every process, so ask seldom."""
    ending = "/" + name.rpartition("/")[2]
    for process in _listed("/proc"):
        if not process.isdecimal():
            continue
        for descriptor in _listed(f"/proc/{process}/fd"):
            link = f"/proc/{process}/fd/{descriptor}"
            with suppress(OSError):
                is_this_file = os.readlink(link).endswith(ending) and os.path.samestat(os.stat(link), status)
                if is_this_file and _flags(process, descriptor) & os.O_APPEND:
                    return True
    return False


def _listed(folder: str) -> list[str]:
    """The names in a folder, or none if it cannot be read."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _flags(process: str, descriptor: str) -> int:
    """The flags with which a process has opened one of its descriptors."""
    with open(f"/proc/{process}/fdinfo/{descriptor}") as lines:
        return next((int(line.split()[1], 8) for line in lines if line.startswith("flags:")), 0)

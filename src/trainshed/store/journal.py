"""Choosing SQLite's journal by the file system.

The write-ahead log lets readers and a writer work at once, but they agree through shared memory, which two machines
do not have. So it is used only on a file system that is known to be local. Elsewhere a database has a rollback journal,
which needs only file locks. It never goes back, since a disk that is local here may be exported to other machines.
"""

import ctypes
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from trainshed.core.errors import TrainshedError
from trainshed.system.locks import locked

# As `statfs` gives them. FUSE is not among them, since it may be sshfs or a cloud's disk.
_LOCAL_TYPES = {
    0xEF53: "ext2, ext3 and ext4",
    0x58465342: "XFS",
    0x9123683E: "Btrfs",
    0x2FC12FC1: "ZFS",
    0xF2F52010: "F2FS",
    0xCA451A4E: "bcachefs",
    0x01021994: "tmpfs",
    0x794C7630: "overlay",
}
_PATIENCE_S = 10


def is_local(folder: Path) -> bool:
    """Whether a folder lies on a file system that is known to be this machine's own."""
    if sys.platform == "linux":
        answer = (ctypes.c_ulong * 32)()  # a `struct statfs`, which starts with the type
        has_failed = ctypes.CDLL(None).statfs(os.fsencode(folder), answer)
        return not has_failed and answer[0] & 0xFFFFFFFF in _LOCAL_TYPES
    import psutil  # on Linux no job pays for it

    device = folder.stat().st_dev
    local_disks = [disk for disk in psutil.disk_partitions() if disk.fstype in ("apfs", "hfs")]
    return any(os.stat(disk.mountpoint).st_dev == device for disk in local_disks)


def leave_write_ahead_log(path: Path, newest_format: int) -> None:
    """Give a database a rollback journal, keeping what its log holds. One of a newer format is left alone."""
    # Two connections that both want the database to themselves would wait for each other, hence the lock.
    with locked(path.with_suffix(".lock")), closing(sqlite3.connect(path, timeout=_PATIENCE_S)) as connection:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # so the log is read with no shared memory
        try:
            if connection.execute("PRAGMA user_version").fetchone()[0] <= newest_format:
                connection.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            if os.path.exists(f"{path}-wal"):  # otherwise there is no log, and a writer is merely slow
                raise TrainshedError(
                    f"{path} may be on a network file system, where SQLite's write-ahead log is not safe, and another"
                    " process has it open with that log. Let the jobs and the server that use this home end, or end"
                    " them with the Trainshed that started them, and try again."
                ) from None

"""Copying a SQLite database that a script has open, with all that it has committed and nothing else."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from trainshed.storage.checkpoints.host.open_files import open_to_read
from trainshed.system.files import copy_file

JOURNALS = ("-wal", "-journal")
SIDE_FILES = (*JOURNALS, "-shm")
MAGIC = b"SQLite format 3\0"

_HEADER_BYTES = 100
_PAGE_SIZE_FIELD = slice(16, 18)
_PAGE_COUNT_FIELD = slice(28, 32)
_LARGEST_PAGE_BYTES = 65536  # does not fit into its field, which then holds 1
_CLOCK_TICK_S = 0.02  # two writes this close together may leave the same times
_LOCK_TIMEOUT_S = 1.0
_MAX_LOCKED_BYTES = 500 << 20  # copying more would outlast the five seconds that a writer waits by default


def is_usable(path: str, file: BinaryIO) -> bool:
    """Whether the file is a database that SQLite has written, rather than half of a plain copy of one."""
    head = os.pread(file.fileno(), _HEADER_BYTES, 0)
    if not head.startswith(MAGIC):
        return False
    has_journal = any(os.path.exists(path + suffix) for suffix in JOURNALS)
    return has_journal or not lacks_pages(head, os.fstat(file.fileno()).st_size)


def lacks_pages(head: bytes, size: int) -> bool:
    """Whether a database is shorter than its header says."""
    page_bytes = int.from_bytes(head[_PAGE_SIZE_FIELD])
    if page_bytes == 1:
        page_bytes = _LARGEST_PAGE_BYTES
    pages = int.from_bytes(head[_PAGE_COUNT_FIELD])
    return size < max(_HEADER_BYTES, pages * page_bytes)


def is_side_file(folder: str, name: str) -> bool:
    """Whether this is a journal or other side file of a database. A copy of the database includes its content."""
    if not name.endswith(SIDE_FILES):
        return False
    try:
        with open_to_read(f"{folder}/{name.rpartition('-')[0]}") as database:
            return database.read(len(MAGIC)) in (MAGIC, b"")  # it is empty until its first commit
    except OSError:
        return False


def copy_database(path: str, copy: Path) -> bool:
    """Copy a database and its journals into one file. Returns False if the database was too busy."""
    try:
        if _copy_if_idle(path, copy):
            return True
        _remove(copy)
        return os.path.getsize(path) <= _MAX_LOCKED_BYTES and _copy_under_lock(path, copy)
    except (sqlite3.Error, FileNotFoundError):
        _remove(copy)
        return False


def _copy_if_idle(path: str, copy: Path) -> bool:
    """Copy a database without locking it. Returns False if it changed meanwhile, or the copy is unusable.

    The files are copied as a power cut would leave them, and SQLite recovers the copy. The script notices nothing.
    """
    before = _versions(path)
    if "" not in before:  # the database itself has gone
        return False
    changed_at = max(changed_ns for changed_ns, _ in before.values()) / 1e9
    if time.time() - changed_at < _CLOCK_TICK_S:
        time.sleep(_CLOCK_TICK_S)
    with suppress(FileNotFoundError):
        for suffix in before:
            copy_file(path + suffix, f"{copy}{suffix}")
    if _versions(path) != before:
        return False
    if len(before) > 1:
        with closing(sqlite3.connect(copy)) as database:
            database.execute("PRAGMA schema_version")  # the first read plays the journal back
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        _remove(copy, SIDE_FILES)
    with copy.open("rb") as file:
        return is_usable(str(copy), file)


def _copy_under_lock(path: str, copy: Path) -> bool:
    """Copy a database through SQLite, as one more reader of it."""
    with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", _LOCK_TIMEOUT_S, uri=True)) as source:
        source.execute("BEGIN")
        source.execute("PRAGMA schema_version")  # takes the lock, for which `backup` would wait without end
        with closing(sqlite3.connect(copy)) as target:
            source.backup(target)
    return True


def _versions(path: str) -> dict[str, tuple[int, int]]:
    """The time of the last change and the size of the database and of its journals, by suffix."""
    versions = {}
    for suffix in ("", *JOURNALS):
        with suppress(FileNotFoundError):
            status = os.stat(path + suffix)
            versions[suffix] = (status.st_ctime_ns, status.st_size)
    return versions


def _remove(copy: Path, suffixes: tuple[str, ...] = ("", *SIDE_FILES)) -> None:
    for suffix in suffixes:
        Path(f"{copy}{suffix}").unlink(missing_ok=True)

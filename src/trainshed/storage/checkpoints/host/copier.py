"""Copying surveyed versions out of a folder that the script goes on writing to."""

import errno
import os
import stat
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from trainshed.storage.checkpoints.host.databases import copy_database
from trainshed.storage.checkpoints.host.logs import Logs
from trainshed.storage.checkpoints.host.open_files import keep_writers_out, open_to_read
from trainshed.storage.checkpoints.host.pins import Pins
from trainshed.storage.checkpoints.host.scan import GONE, identity_of, is_same_content
from trainshed.storage.checkpoints.survey import Kind, Proof, Wanted
from trainshed.system.files import copy_content

_MAX_HELD_OPEN = 256


class Copier:
    """Copies files of one host's folder.

    The largest are all opened first, so a rotation that deletes them meanwhile does no harm. A file that the script
    has once begun to rewrite under a copy is leased from then on: the script's next save waits for the copy to end.
    Otherwise a script that saves faster than we copy would never have anything published.
    """

    def __init__(self, folder: str, logs: Logs, pins: Pins) -> None:
        self._folder = folder
        self._logs = logs
        self._pins = pins
        self._rewritten_under_copy: set[str] = set()

    def take(self, wanted: Sequence[Wanted], stage: Path, *, has_ended: bool) -> list[str]:
        """Copy these versions into `stage`. Returns the names of those that had changed or gone meanwhile."""
        by_size = sorted(wanted, key=lambda each: each.entry.size)
        missed = []
        with ExitStack() as stack:
            held = self._open_ahead(by_size, stack)
            for each in by_size:
                with ExitStack() as own_stack:
                    file = held[each.name] if each.name in held else self._open(each, own_stack)
                    if not self._copy(each, file, stage / each.copy_name, has_ended):
                        missed.append(each.name)
                    if file:
                        file.close()  # which lets a waiting writer in
        return missed

    def _open_ahead(self, by_size: Sequence[Wanted], stack: ExitStack) -> dict[str, BinaryIO | None]:
        """The wanted files that are pinned, and the largest of the others. Pins that are not wanted are let go."""
        held: dict[str, BinaryIO | None] = {}
        for each in by_size:
            if pinned := self._pins.hand_over(each.name):
                held[each.name] = stack.enter_context(pinned)
        self._pins.release()
        return held | {
            each.name: self._open(each, stack) for each in by_size[-_MAX_HELD_OPEN:] if each.name not in held
        }

    def _open(self, wanted: Wanted, stack: ExitStack) -> BinaryIO | None:
        """Open a file or log for copying. None for any other kind of entry, and if it is no longer a file."""
        if wanted.entry.kind not in (Kind.FILE, Kind.LOG):
            return None
        try:
            file = stack.enter_context(open_to_read(f"{self._folder}/{wanted.name}"))
        except OSError as error:
            if isinstance(error, (*GONE, IsADirectoryError)) or error.errno == errno.ELOOP:
                return None
            raise
        if wanted.name in self._rewritten_under_copy:
            keep_writers_out(file)
        return file

    def _copy(self, wanted: Wanted, file: BinaryIO | None, copy: Path, has_ended: bool) -> bool:
        """Copy one entry of any kind. Returns False if the wanted version could not be had."""
        path = f"{self._folder}/{wanted.name}"
        match wanted.entry.kind:
            case Kind.EMPTY_FOLDER:
                copy.mkdir()
                return True
            case Kind.LINK:
                return _copy_link(path, wanted, copy)
            case Kind.DATABASE:
                return copy_database(path, copy)
            case Kind.LOG:
                return file is not None and self._copy_log(wanted, file, copy)
        return file is not None and self._copy_file(wanted, file, copy, has_ended)

    def _copy_file(self, wanted: Wanted, file: BinaryIO, copy: Path, has_ended: bool) -> bool:
        """Copy a file. Returns False if the script changed it before or during the copy."""
        path = f"{self._folder}/{wanted.name}"
        status = os.fstat(file.fileno())
        if has_ended:  # nothing is left that could write to it
            _link_or_copy(path, file, status, copy)
            return True
        if _is_unchanged(wanted, file, path):
            _copy_bytes(file, status, status.st_size, copy)
            if _is_unchanged(wanted, file, path):
                self._logs.note_published(wanted.name, file, status.st_size)
                return True
        self._rewritten_under_copy.add(wanted.name)
        return False

    def _copy_log(self, wanted: Wanted, file: BinaryIO, copy: Path) -> bool:
        """Copy a log, up to its last whole line or record if it is unfinished. Returns False if it has shrunk."""
        entry = wanted.entry
        status = os.fstat(file.fileno())
        is_finished = not entry.is_open and entry.proof >= Proof.NONE
        size = entry.size if is_finished else self._logs.usable_size(wanted.name, file, entry.size)
        _copy_bytes(file, status, size, copy)
        if os.fstat(file.fileno()).st_size < entry.size:  # it was begun afresh
            return False
        self._logs.note_published(wanted.name, file, size)
        return True


def _is_unchanged(wanted: Wanted, file: BinaryIO, path: str) -> bool:
    """Whether the open file still has the surveyed content.

    Deleting or renaming it changes its ctime but not its content, so that is allowed for.
    """
    status = os.fstat(file.fileno())
    if identity_of(status) == wanted.entry.identity:
        return True
    with suppress(*GONE):
        if os.path.samestat(os.lstat(path), status):
            return False
    return is_same_content(identity_of(status), wanted.entry.identity)


def _copy_link(path: str, wanted: Wanted, copy: Path) -> bool:
    """Copy a link. Returns False if it has changed or gone."""
    try:
        target = os.readlink(path)
        if identity_of(os.lstat(path)) != wanted.entry.identity:
            return False
    except OSError:  # it has gone, or is no link any more
        return False
    copy.symlink_to(target)
    return True


def _link_or_copy(path: str, file: BinaryIO, status: os.stat_result, copy: Path) -> None:
    """Make a hard link to a file that nothing writes to any more, or else a copy."""
    if status.st_nlink == 1:  # otherwise it may be a user's file too
        with suppress(OSError):
            os.link(path, copy)
            return
    _copy_bytes(file, status, status.st_size, copy)


def _copy_bytes(file: BinaryIO, status: os.stat_result, size: int, copy: Path) -> None:
    """Copy the first `size` bytes of a file, with its mode and times."""
    with copy.open("xb") as target:
        copy_content(file.fileno(), target.fileno(), size)
    copy.chmod((status.st_mode & 0o777) | stat.S_IRUSR | stat.S_IWUSR)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))

"""Files that stay open and grow: telling them from a checkpoint that is half written, and where to cut them."""

import os
import struct
import zlib
from typing import BinaryIO, NamedTuple

from trainshed.storage.checkpoints import names
from trainshed.storage.checkpoints.host.open_files import is_open_for_appending

LONG_OPEN_S = 2.0  # an open file whose name says nothing is looked at again after this long

_BEGUN_AFRESH_S = 60.0  # a log that was rewritten within an attempt counts as one again when open for this long
_SAMPLE_BYTES = 4096
_LONGEST_LINE = 1 << 20
_RECORD_OVERHEAD = 16  # of a TensorBoard event: its length, and two checksums


class _Fingerprint(NamedTuple):
    """Enough of a file's first `size` bytes to see whether a later version begins with them."""

    size: int
    checksum: int

    @classmethod
    def of(cls, file: BinaryIO, size: int) -> "_Fingerprint":
        sample_bytes = min(size, _SAMPLE_BYTES)
        head = os.pread(file.fileno(), sample_bytes, 0)
        tail = os.pread(file.fileno(), sample_bytes, size - sample_bytes)
        return cls(size, zlib.crc32(head + tail))


class Logs:
    """Recognises the logs of one folder."""

    def __init__(self) -> None:
        self._published: dict[str, _Fingerprint] = {}
        self._restored: set[str] = set()
        self._behaves_as_log: dict[tuple[str, int], bool] = {}  # by name and inode

    def note_published(self, name: str, file: BinaryIO, size: int, *, is_restored: bool = False) -> None:
        """Remember the content that was restored, or was copied to be published."""
        self._published[name] = _Fingerprint.of(file, size)
        if is_restored:
            self._restored.add(name)
        else:
            self._restored.discard(name)

    def forget(self, present: set[str]) -> None:
        """Drop what is known of files that have gone. A name that was published may come back, so its content stays."""
        self._behaves_as_log = {key: value for key, value in self._behaves_as_log.items() if key[0] in present}
        self._published = {
            name: content
            for name, content in self._published.items()
            if name in present or not names.checkpoint_of(name).is_step
        }

    def is_log(self, name: str, file: BinaryIO, status: os.stat_result, open_for_s: float) -> bool:
        """Whether this version of a file may be published though its writer has not finished with it."""
        is_named_so = names.is_called_a_log(name) and ("tfevents" in name or _is_text(file))
        if not self._has_only_grown(name, file):
            # A script that opens its log with "w" begins it afresh in each attempt. Within one, that is a rewrite.
            needed_s = LONG_OPEN_S if name in self._restored else _BEGUN_AFRESH_S
            return is_named_so and open_for_s >= needed_s
        if is_named_so:
            return True
        if names.is_called_a_save(name) or names.is_temporary(name):
            return False
        checkpoint = names.checkpoint_of(name)
        if names.is_called_a_table(name) and not (checkpoint.is_step and checkpoint.folder):
            return True
        key = (name, status.st_ino)
        if key not in self._behaves_as_log and open_for_s >= LONG_OPEN_S and status.st_size:
            self._behaves_as_log[key] = (
                names.is_called_a_table(name)
                or names.is_called_a_stream(name)
                or (_has_lines(file) and not checkpoint.is_step)
                or is_open_for_appending(name, status)
            )
        return self._behaves_as_log.get(key, False)

    def usable_size(self, name: str, file: BinaryIO, size: int) -> int:
        """The size up to the end of the last whole line or record."""
        if "tfevents" in name:
            is_continued = name in self._published and self._has_only_grown(name, file)
            return _end_of_records(file, self._published[name].size if is_continued else 0, size)
        if not _is_text(file):
            return size
        start = max(0, size - _LONGEST_LINE)
        tail = os.pread(file.fileno(), size - start, start)
        last_break = max(tail.rfind(b"\n"), tail.rfind(b"\r"))
        if last_break < 0 and start:  # the last line is too long to look for its start
            return size
        return start + last_break + 1

    def _has_only_grown(self, name: str, file: BinaryIO) -> bool:
        """Whether the file still begins with its published content. True if nothing of it is published."""
        published = self._published.get(name)
        return published is None or _Fingerprint.of(file, published.size) == published


def _is_text(file: BinaryIO) -> bool:
    return b"\0" not in os.pread(file.fileno(), _SAMPLE_BYTES, 0)


def _has_lines(file: BinaryIO) -> bool:
    """Whether the file begins as a log of text does. Indented lines belong to one document, such as JSON."""
    head = os.pread(file.fileno(), _SAMPLE_BYTES, 0)
    return _is_text(file) and b"\n" in head and not head.startswith((b"{\n", b"[\n"))


def _end_of_records(file: BinaryIO, start: int, size: int) -> int:
    """The end of the last whole TensorBoard record within `size` bytes. A record begins at `start`."""
    while start + _RECORD_OVERHEAD <= size:
        file.seek(start)
        length_field = file.read(8).ljust(8, b"\xff")  # if the file has shrunk, this gives a length that cannot fit
        (length,) = struct.unpack("<Q", length_field)
        if start + _RECORD_OVERHEAD + length > size:
            break
        start += _RECORD_OVERHEAD + length
    return start

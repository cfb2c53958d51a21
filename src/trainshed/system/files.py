"""Reading, writing, copying and removing files, so that none is seen half written and no odd one blocks."""

import ctypes
import errno
import fcntl
import math
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from trainshed.core.text import size_text
from trainshed.system.deep_folders import walk_bottom_up

MAX_TEXT_BYTES = 16_000_000

# The first two need a byte order mark. The last fits any bytes, so a comment in some other encoding does no harm.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]

_FICLONE = 0x40049409  # Linux's ioctl that makes two files share their blocks
_BLOCK_BYTES = 1 << 20
_STAT_BLOCK_BYTES = 512  # the unit of st_blocks


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a file that a person wrote. Raises OSError if it is larger than `max_bytes`, or has no end."""
    with path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise OSError(errno.EFBIG, f"Larger than the limit of {size_text(max_bytes)}", str(path))
    return decode_text(data)


def require_regular_file(path: str | Path) -> os.stat_result:
    """Return a file's status, or raise OSError for a folder, a device or a FIFO, whose opening would wait."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    return status


def decode_text(data: bytes) -> str:
    """Text as a person saved it, in one of `_ENCODINGS` and with any line ends."""
    if data.isascii():
        text = data.decode()
    else:
        from charset_normalizer import from_bytes  # its import would add 5% to a usual job

        # The library's own ranking goes by how natural a text looks, and reads a short "5 °C" as "5 Â°C".
        # So no encoding is ruled out by its looks, and the first that fits the bytes is taken.
        matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
        text = str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding)))
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def atomic_file(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole, or not at all. If `durable`, its content is on the disk by then."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def named_output(path: Path, *, durable: bool = True) -> AbstractContextManager[BinaryIO]:
    """An `atomic_file` that the user has named. A link, a FIFO or a device is written through, and stays what it is."""
    if path.exists() and not path.is_file():
        return path.open("wb")
    return atomic_file(Path(os.path.realpath(path)), durable=durable)


def copy_file(source: str | Path, target: str | Path) -> None:
    """Copy a regular file as `copy_content` does. The copy keeps its times and is writable."""
    status = require_regular_file(source)
    if not _clone_by_name(source, target):
        with open(source, "rb") as reader, open(target, "wb") as writer:
            status = os.fstat(reader.fileno())
            copy_content(reader.fileno(), writer.fileno(), status.st_size)
    permissions = status.st_mode & 0o777
    os.chmod(target, permissions | stat.S_IRUSR | stat.S_IWUSR)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def copy_content(source: int, target: int, size: int) -> None:
    """Make the open file `target` hold the first `size` bytes of `source`, and nothing else.

    Holes stay holes, and blocks are shared where the file system can. If `source` is shorter, the rest is zeros.
    The position of `source` is moved.
    """
    if os.fstat(target).st_size:  # on ext4, truncating even an empty file makes closing it wait for the disk
        os.ftruncate(target, 0)
    if not _clone(source, target):
        for start, end in data_ranges(source, size):
            _copy_range(source, target, start, end)
    os.ftruncate(target, size)


def _clone_by_name(source: str | Path, target: str | Path) -> bool:
    """Share a file's blocks on macOS, which can do so only for a target that does not exist yet."""
    if sys.platform == "darwin":
        return bool(ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), 0) == 0)
    return False


def _clone(source: int, target: int) -> bool:
    """Share an open file's blocks on Linux, if the file system can."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.ioctl(target, _FICLONE, source)
            return True
    return False


def data_ranges(file: int, size: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each part of the first `size` bytes that is no hole."""
    end = 0
    while end < size:
        try:
            start = os.lseek(file, end, os.SEEK_DATA)
            end = min(os.lseek(file, start, os.SEEK_HOLE), size)
        except OSError as error:
            if error.errno != errno.ENXIO:  # ENXIO: only a hole is left. Otherwise the file system cannot tell.
                yield end, size
            return
        yield start, end


def _copy_range(source: int, target: int, start: int, end: int) -> None:
    """Copy these bytes to the same place in `target`: inside the kernel if it will, or else block by block."""
    if hasattr(os, "copy_file_range"):
        # The kernel refuses some pairs of file systems. A real fault, such as a full disk, comes again below.
        with suppress(OSError):
            while start < end:
                copied = os.copy_file_range(source, target, end - start, start, start)
                if not copied:
                    break
                start += copied
    while start < end:
        block = os.pread(source, min(end - start, _BLOCK_BYTES), start)
        if not block:
            return
        start += os.pwrite(target, block, start)


def make_folders(path: str) -> None:
    """Make a folder and those above it. Unlike `os.makedirs`, this is not bound by Python's recursion limit."""
    missing = []
    while path and not os.path.isdir(path):
        missing.append(path)
        path = os.path.dirname(path)
    for folder in reversed(missing):
        Path(folder).mkdir(exist_ok=True)


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's names, are on the disk. A link has neither."""
    if not path.is_symlink():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def grant_owner(path: str | Path, permissions: int) -> None:
    """Give ourselves what a script took away on a file of ours. Links are left alone."""
    mode = os.lstat(path).st_mode
    if not stat.S_ISLNK(mode) and mode & permissions != permissions:
        os.chmod(path, stat.S_IMODE(mode) | permissions)


def remove_tree(folder: Path) -> None:
    """Remove a folder of ours, of any depth, read-only parts included. A missing one is fine.

    What cannot be removed does not save the rest: the first error is raised at the end.
    """
    if not folder.exists():
        return
    errors: list[OSError] = []
    with suppress(FileNotFoundError):  # another process is removing it too
        for found in walk_bottom_up(folder, errors.append, unlock=True):
            remove = os.rmdir if stat.S_ISDIR(found.status.st_mode) else os.unlink
            try:
                remove(found.name, dir_fd=found.parent)
            except OSError as error:
                errors.append(error)
    try:
        folder.rmdir()
    except FileNotFoundError:
        return
    except OSError as last:
        first = next((error for error in errors if not isinstance(error, FileNotFoundError)), None)
        if first is None:
            raise
        raise OSError(first.errno, f"{first.strerror}: {first.filename!r}, below", str(folder)) from last


def size_of(folder: Path) -> int:
    """The bytes that the files below a folder take on disk, at any depth. What cannot be read counts as nothing."""
    size = 0
    with suppress(OSError):
        for found in walk_bottom_up(Path(os.path.realpath(folder)), lambda _: None):
            if not stat.S_ISDIR(found.status.st_mode):
                size += found.status.st_blocks * _STAT_BLOCK_BYTES
    return size


def real_paths_of(texts: Iterable[str]) -> set[str]:
    """The real paths of those texts that are the absolute paths of existing files."""
    return {_real_path(text) for text in set(texts) if text.startswith("/") and os.path.exists(text)}


def _real_path(path: str) -> str:
    """`os.path.realpath` of an existing file. Linux tells it in a tenth of the time, and every job needs dozens."""
    if sys.platform == "linux":
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH)
            try:
                return os.readlink(f"/proc/self/fd/{descriptor}")
            finally:
                os.close(descriptor)
    return os.path.realpath(path)


def is_within(path: str, folder: str) -> bool:
    """Whether a normalised absolute path is `folder` or lies below it.

    `Path.is_relative_to` takes some forty times as long, and this is asked of every file of a channel or a model.
    """
    return path == folder or path.startswith(folder.rstrip("/") + "/")

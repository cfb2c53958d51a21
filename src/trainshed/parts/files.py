"""File operations that others can trust."""

import codecs
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_FICLONE = 0x40049409
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    return decode_text(path.read_bytes())


def decode_text(data: bytes) -> str:
    """Text as a person saved it: any Unicode encoding or Windows-1252, and any line ends."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def atomic_file(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole, or not at all."""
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
    """Copy, sharing blocks where the file system can. The copy keeps its times and is writable."""
    if not _clone(source, target):
        shutil.copyfile(source, target)
    status = os.stat(source)
    os.chmod(target, status.st_mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _clone(source: str | Path, target: str | Path) -> bool:
    if sys.platform == "darwin":
        import ctypes

        return bool(ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), 0) == 0)
    import fcntl

    with open(source, "rb") as reader, open(target, "wb") as writer, suppress(OSError):
        fcntl.ioctl(writer, _FICLONE, reader.fileno())
        return True
    return False


def grant_owner(path: str | Path, permissions: int) -> None:
    """Give ourselves what a script took away on a file of ours. Links are left alone."""
    mode = os.lstat(path).st_mode
    if not stat.S_ISLNK(mode) and mode & permissions != permissions:
        os.chmod(path, stat.S_IMODE(mode) | permissions)


def remove_tree(folder: Path) -> None:
    """Remove a folder of ours, read-only parts included. A missing one is fine."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        grant_owner(folder, stat.S_IRWXU)
        for parent, folders, _ in os.walk(folder):
            for name in folders:
                grant_owner(os.path.join(parent, name), stat.S_IRWXU)
        shutil.rmtree(folder)


def is_within(path: str, folder: str) -> bool:
    """Whether a normalised absolute path is `folder` or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")

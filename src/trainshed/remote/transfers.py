"""A tree of files on its way through a stream: first a list of entries, then the contents of those that are wanted."""

import os
import stat
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from trainshed.core.errors import TrainshedError
from trainshed.remote.protocol import CHUNK_BYTES, RequestStream
from trainshed.storage.members import Member, list_folder
from trainshed.system.files import data_ranges

_OFFSET = struct.Struct("!Q")
_BLOCK_BYTES = 512  # the unit of st_blocks


class FileEntry(Struct, frozen=True, array_like=True):
    """A file, a folder or a link, without its content."""

    name: str  # its path in the tree
    mode: int  # with its kind
    origin: str = ""  # the path at the sender; of a link, its text
    size: int = 0
    changed_ns: int = 0
    identity: str = ""  # differs once the file has changed
    is_sparse: bool = False  # its holes do not travel

    @classmethod
    def of(cls, name: str, path: str, status: os.stat_result) -> "FileEntry":
        """The entry for what lies at `path`, and is to arrive as `name`."""
        origin = os.readlink(path) if stat.S_ISLNK(status.st_mode) else path
        size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        is_sparse = status.st_blocks * _BLOCK_BYTES < size
        return cls(name, status.st_mode, origin, size, status.st_mtime_ns, identity(status), is_sparse)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)


def identity(status: os.stat_result) -> str:
    """A text that is the same for one unchanged file, on every machine that shares its file system."""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def pack(folder: Path) -> list[FileEntry]:
    """The entries of a folder of ours, parents first. Whatever has no content that could travel arrives as a FIFO."""
    return pack_members(list_folder(folder))


def pack_members(members: Iterable[Member]) -> list[FileEntry]:
    """The entries for members, and for any folders above them that are not members themselves."""
    packed: list[FileEntry] = []
    folders = {""}
    for member in members:
        missing = []
        parent = os.path.dirname(member.name)
        while parent not in folders:
            folders.add(parent)
            missing.append(FileEntry(parent, stat.S_IFDIR | 0o755))
            parent = os.path.dirname(parent)
        packed += reversed(missing)
        if member.link is not None:
            packed.append(FileEntry(member.name, stat.S_IFLNK | 0o777, member.link))
        elif member.is_special:
            packed.append(FileEntry(member.name, stat.S_IFIFO))
        else:
            packed.append(FileEntry.of(member.name, member.path, member.status))
        if member.is_folder:
            folders.add(member.name)
    return packed


def send(stream: RequestStream, files: Iterable[FileEntry], on_bytes: Callable[[int], None] = lambda _: None) -> None:
    """Send the content of each file. `on_bytes` is told the size of each chunk."""
    for entry in files:
        with open(entry.origin, "rb", buffering=0) as file:
            if entry.is_sparse:
                chunks = _data_with_offsets(file, entry.size)
            else:
                chunks = iter(partial(file.read, CHUNK_BYTES), b"")
            for chunk in chunks:
                stream.send_content(chunk)
                on_bytes(len(chunk))
        stream.send_content(b"")
    stream.flush()


def _data_with_offsets(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The chunks of a sparse file that are no holes, each after its offset."""
    for start, end in data_ranges(file.fileno(), size):
        for offset in range(start, end, CHUNK_BYTES):
            yield _OFFSET.pack(offset) + os.pread(file.fileno(), min(CHUNK_BYTES, end - offset), offset)


def lay_out(entries: Sequence[FileEntry], folder: Path) -> None:
    """Make all but the files. Nothing can land outside `folder`, whatever the entries are called."""
    folder.mkdir(parents=True, exist_ok=True)
    made = {""}
    for entry in entries:
        parent, _, name = entry.name.rpartition("/")
        if parent not in made or name in ("", ".", "..") or entry.name.startswith("/"):
            raise TrainshedError(f"{entry.name!r} cannot be the name of a file in {folder}")
        path = f"{folder}/{entry.name}"
        if stat.S_ISDIR(entry.mode):
            os.mkdir(path)
            os.chmod(path, stat.S_IMODE(entry.mode) | stat.S_IRWXU)
            made.add(entry.name)
        elif stat.S_ISLNK(entry.mode):
            os.symlink(entry.origin, path)
        elif not entry.is_file:
            os.mkfifo(path)


def receive(
    stream: RequestStream, files: Iterable[FileEntry], folder: Path, on_bytes: Callable[[int], None] = lambda _: None
) -> None:
    """Write the files that `send` sends, in a folder that `lay_out` has prepared. They stay readable until `seal`."""
    for entry in files:
        path = f"{folder}/{entry.name}"
        with open(path, "xb") as file:
            for chunk in stream.content():
                data = chunk
                if entry.is_sparse:
                    file.seek(*_OFFSET.unpack_from(chunk))
                    data = chunk[_OFFSET.size :]
                file.write(data)
                on_bytes(len(data))
            if entry.is_sparse:
                file.truncate(entry.size)
        os.chmod(path, entry.mode & 0o777 | stat.S_IRUSR)
        os.utime(path, ns=(entry.changed_ns, entry.changed_ns))


def seal(entries: Sequence[FileEntry], folder: Path) -> None:
    """Give the files and folders the modes and times that they had at the sender, even where those forbid reading."""
    for entry in reversed(entries):
        if entry.is_file or stat.S_ISDIR(entry.mode):
            path = f"{folder}/{entry.name}"
            os.utime(path, ns=(entry.changed_ns, entry.changed_ns))
            os.chmod(path, entry.mode & 0o777)

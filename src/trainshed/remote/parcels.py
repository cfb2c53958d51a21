"""A tree of files on its way through a lane: first a list of parcels, then the contents of those that are wanted."""

import os
import stat
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from trainshed.parts.files import data_ranges
from trainshed.parts.merging import Member, list_folder
from trainshed.remote.lane import CHUNK_BYTES, Lane
from trainshed.vocabulary.errors import TrainshedError

_OFFSET = struct.Struct("!Q")


class Parcel(Struct, frozen=True, array_like=True):
    name: str
    mode: int  # with its kind
    origin: str = ""  # the path at the sender; of a link, its text
    size: int = 0
    changed_ns: int = 0
    identity: str = ""  # differs once the file has changed
    is_sparse: bool = False  # its holes do not travel

    @classmethod
    def of(cls, name: str, path: str, status: os.stat_result) -> "Parcel":
        origin = os.readlink(path) if stat.S_ISLNK(status.st_mode) else path
        size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        is_sparse = status.st_blocks * 512 < size
        return cls(name, status.st_mode, origin, size, status.st_mtime_ns, identity(status), is_sparse)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)


def identity(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def pack(folder: Path) -> list[Parcel]:
    """A folder of ours as it is, parents first. Whatever has no content that could travel arrives as a FIFO."""
    return pack_members(list_folder(folder))


def pack_members(members: Iterable[Member]) -> list[Parcel]:
    """Parcels for members, and for any folders above them that are not members themselves."""
    packed: list[Parcel] = []
    folders = {""}
    for member in members:
        missing = []
        parent = os.path.dirname(member.name)
        while parent not in folders:
            folders.add(parent)
            missing.append(Parcel(parent, stat.S_IFDIR | 0o755))
            parent = os.path.dirname(parent)
        packed += reversed(missing)
        if member.link is not None:
            packed.append(Parcel(member.name, stat.S_IFLNK | 0o777, member.link))
        elif member.is_special:
            packed.append(Parcel(member.name, stat.S_IFIFO))
        else:
            packed.append(Parcel.of(member.name, member.path, member.status))
        if member.is_folder:
            folders.add(member.name)
    return packed


def send(lane: Lane, files: Iterable[Parcel], on_bytes: Callable[[int], None] = lambda _: None) -> None:
    for parcel in files:
        with open(parcel.origin, "rb", buffering=0) as file:
            chunks = (
                _data_with_offsets(file, parcel.size)
                if parcel.is_sparse
                else iter(partial(file.read, CHUNK_BYTES), b"")
            )
            for chunk in chunks:
                lane.send_content(chunk)
                on_bytes(len(chunk))
        lane.send_content(b"")
    lane.flush()


def _data_with_offsets(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The chunks of a sparse file that are no holes, each after its offset."""
    for start, end in data_ranges(file.fileno(), size):
        for offset in range(start, end, CHUNK_BYTES):
            yield _OFFSET.pack(offset) + os.pread(file.fileno(), min(CHUNK_BYTES, end - offset), offset)


def lay_out(parcels: Sequence[Parcel], folder: Path) -> None:
    """Make all but the files. Nothing can land outside `folder`, whatever the parcels are called."""
    folder.mkdir(parents=True, exist_ok=True)
    made = {""}
    for parcel in parcels:
        parent, _, name = parcel.name.rpartition("/")
        if parent not in made or name in ("", ".", "..") or parcel.name.startswith("/"):
            raise TrainshedError(f"{parcel.name!r} cannot be the name of a file in {folder}")
        path = f"{folder}/{parcel.name}"
        if stat.S_ISDIR(parcel.mode):
            os.mkdir(path)
            os.chmod(path, stat.S_IMODE(parcel.mode) | stat.S_IRWXU)
            made.add(parcel.name)
        elif stat.S_ISLNK(parcel.mode):
            os.symlink(parcel.origin, path)
        elif not parcel.is_file:
            os.mkfifo(path)


def receive(
    lane: Lane, files: Iterable[Parcel], folder: Path, on_bytes: Callable[[int], None] = lambda _: None
) -> None:
    """After `lay_out`."""
    for parcel in files:
        with open(path := f"{folder}/{parcel.name}", "xb") as file:
            for chunk in lane.content():
                if parcel.is_sparse:
                    file.seek(*_OFFSET.unpack_from(chunk))
                on_bytes(file.write(chunk[_OFFSET.size :] if parcel.is_sparse else chunk))
            if parcel.is_sparse:
                file.truncate(parcel.size)
        os.chmod(path, parcel.mode & 0o777 | stat.S_IRUSR)
        os.utime(path, ns=(parcel.changed_ns, parcel.changed_ns))


def seal(parcels: Sequence[Parcel], folder: Path) -> None:
    """Give all their very modes and times, even where those forbid reading."""
    for parcel in reversed(parcels):
        if parcel.is_file or stat.S_ISDIR(parcel.mode):
            os.utime(path := f"{folder}/{parcel.name}", ns=(parcel.changed_ns, parcel.changed_ns))
            os.chmod(path, parcel.mode & 0o777)

"""Writing model.tar.gz and output.tar.gz."""

import stat
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from isal import igzip_threaded

from trainshed.core.reporter import SILENT, Reporter
from trainshed.storage.members import Member
from trainshed.storage.transfers.meter import Meter
from trainshed.system import machine
from trainshed.system.files import atomic_file

_BLOCK_BYTES = 1 << 20


def write_archive(
    members: Sequence[Member], path: Path, *, comment: str | None = None, reporter: Reporter = SILENT
) -> None:
    """Write an ordinary one-stream .tar.gz, compressed on all cores. It appears whole or not at all.

    The comment goes into a global PAX header, as `git archive` does with its commit.
    """
    pax = {}
    if comment and members:  # tarfile cannot read a header that no entry follows
        pax["comment"] = comment
    size = sum(member.status.st_size for member in members if member.is_file)
    threads = machine.usable_cpus() if size > _BLOCK_BYTES else 0  # one block cannot be divided among threads
    with (
        Meter(f"Writing {path.name}", size, reporter) as meter,
        atomic_file(path) as file,
        igzip_threaded.open(file, "wb", threads=threads, block_size=_BLOCK_BYTES) as stream,  # type: ignore[no-untyped-call]
        tarfile.TarFile(fileobj=_Unseekable(stream), mode="w", pax_headers=pax, copybufsize=_BLOCK_BYTES) as archive,  # type: ignore[arg-type]
    ):
        for member in members:
            if member.is_file:
                with open(member.path, "rb") as content:
                    archive.addfile(_header(member), _Metered(content, meter))
            else:
                archive.addfile(_header(member))


def _header(member: Member) -> tarfile.TarInfo:
    header = tarfile.TarInfo(member.name)
    header.mode = stat.S_IMODE(member.status.st_mode)
    header.mtime = int(member.status.st_mtime)
    if member.is_folder:
        header.type = tarfile.DIRTYPE
    elif member.link is not None:
        header.type = tarfile.SYMTYPE
        header.linkname = member.link
    else:
        header.size = member.status.st_size
    return header


class _Metered:
    """A file that counts what is read from it."""

    def __init__(self, file: BinaryIO, meter: Meter) -> None:
        self._file = file
        self._meter = meter

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self._meter.add(len(data))
        return data


class _Unseekable:
    """Gives a stream the `tell` that tarfile asks for. Its own stream mode copies every block again."""

    def __init__(self, stream: BinaryIO) -> None:
        self.write = stream.write

    def tell(self) -> int:
        return 0  # asked once, before the first write

"""Writing model.tar.gz and output.tar.gz."""

import stat
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from isal import igzip_threaded

from trainshed.storage.members import Member
from trainshed.system.files import atomic_file

_BLOCK_BYTES = 1 << 20


def write_archive(members: Sequence[Member], path: Path, *, threads: int, comment: str | None = None) -> None:
    """Write an ordinary one-stream .tar.gz, compressed by `threads` threads. It appears whole or not at all.

    The comment goes into a global PAX header, as `git archive` does with its commit.
    """
    pax = {}
    if comment and members:  # tarfile cannot read a header that no entry follows
        pax["comment"] = comment
    if sum(member.status.st_size for member in members) <= _BLOCK_BYTES:
        threads = 0  # one block cannot be divided among threads
    with (
        atomic_file(path) as file,
        igzip_threaded.open(file, "wb", threads=threads, block_size=_BLOCK_BYTES) as stream,  # type: ignore[no-untyped-call]
        tarfile.TarFile(fileobj=_Unseekable(stream), mode="w", pax_headers=pax, copybufsize=_BLOCK_BYTES) as archive,  # type: ignore[arg-type]
    ):
        for member in members:
            if member.is_file:
                with open(member.path, "rb") as content:
                    archive.addfile(_header(member), content)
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


class _Unseekable:
    """Gives a stream the `tell` that tarfile asks for. Its own stream mode copies every block again."""

    def __init__(self, stream: BinaryIO) -> None:
        self.write = stream.write

    def tell(self) -> int:
        return 0  # asked once, before the first write

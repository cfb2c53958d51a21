"""Unpacking an archive of a model or of code, which may come from anyone."""

import gzip
import os
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from trainshed.parts.files import copy_file, is_within
from trainshed.vocabulary.errors import InputError, explain
from trainshed.vocabulary.text import size_text

MOST_ENTRIES = 1_000_000

_BLOCK = 1 << 20
_MOST_PADDING = 16 << 20


def unpack(archive: Path, folder: Path, limit_bytes: int, *, title: str | None = None) -> None:
    """Links are made last, so that nothing is written through one."""
    folder.mkdir()
    try:
        with tarfile.open(archive, "r:*") as members:
            links = _extract(members, folder, limit_bytes)
            _read_to_end(members)
        for path, text in links.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(text)
        for path, text in links.items():
            if not is_within(os.path.realpath(path), os.path.realpath(folder)):
                raise InputError(f'the link "{path.relative_to(folder)}" leads outside it, to {text}')
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise InputError(f"{title or archive} is not a whole .tar.gz: {cause}.") from None
    except (InputError, FileExistsError, NotADirectoryError, IsADirectoryError, FileNotFoundError) as error:
        raise InputError(f"{title or archive} is refused: {explain(error)}.") from None


def _extract(members: tarfile.TarFile, folder: Path, limit_bytes: int) -> dict[Path, str]:
    """Returns the links."""
    links: dict[Path, str] = {}
    size = 0
    for count, member in enumerate(members, 1):
        path = _inside(folder, member.name)
        source = _inside(folder, member.linkname) if member.islnk() else None
        size += source.stat().st_size if source else member.size
        if size > limit_bytes or count > MOST_ENTRIES:
            raise InputError(
                f"it unpacks to over {size_text(limit_bytes)} or {MOST_ENTRIES:,} files (a model: see --max-unpacked)"
            )
        if member.issym():
            links[path] = member.linkname
        elif member.isdir():
            path.mkdir(parents=True, exist_ok=True)
        elif source or member.isfile():
            path.parent.mkdir(parents=True, exist_ok=True)
            copy_file(source, path) if source else _write(members, member, path)
        else:
            raise InputError(f'"{member.name}" is a device or a FIFO')
    if below := next((path for path in links if links.keys() & set(path.parents)), None):
        raise InputError(f'"{below.relative_to(folder)}" lies below a link')
    return links


def _read_to_end(members: tarfile.TarFile) -> None:
    """gzip's checksum lies behind the padding, where tarfile does not go."""
    assert members.fileobj
    members.fileobj.read(_MOST_PADDING)


def _inside(folder: Path, name: str) -> Path:
    if name.startswith("/") or ".." in PurePosixPath(name).parts:
        raise InputError(f'the path "{name}" leads outside it')
    return folder / name


def _write(members: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    content = members.extractfile(member)
    assert content
    with path.open("wb") as file:
        shutil.copyfileobj(content, file, _BLOCK)
    path.chmod(member.mode & 0o755 | 0o600)

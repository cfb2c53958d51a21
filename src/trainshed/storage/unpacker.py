"""Unpacking an archive of a model or of code, which may come from anyone."""

import errno
import gzip
import lzma
import os
import shutil
import stat
import sys
import tarfile
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from trainshed.core.errors import InputError, explain
from trainshed.core.text import size_text
from trainshed.storage import tar_reader

MOST_ENTRIES = 1_000_000
MOST_PATH_BYTES = 4096

_BLOCK = 1 << 20
_COUNTED_FROM = 10_000  # entries; the rest are then counted before they are written
_MOST_IMPLIED_FOLDERS = 20_000  # a path of a few compressed bytes can imply 2,000
_MOST_HOPS = 40  # from link to link; the kernel follows no more
_MOST_LINK_STEPS = 20_000_000
_ARCHIVES_FAULTS = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENOENT, errno.ENAMETOOLONG, errno.EILSEQ)

_Tree = dict[str, "_Tree | str"]  # a folder's links with their texts, and the folders that lead to more


def unpack(archive: Path, folder: Path, limit_bytes: int, *, title: str | None = None) -> str:
    """Unpack into a new folder, and return the archive's comment.

    Raises `InputError` for an archive that is damaged, unsafe or over a limit.
    """
    folder.mkdir()
    root = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return _Unpacker(root, limit_bytes).unpack(archive, folder.name)
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError) as error:
        raise InputError(f"{title or archive} is not a whole .tar.gz: {error}.") from None
    except (InputError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, *_ARCHIVES_FAULTS):  # such as a full disk
            raise
        raise InputError(f"{title or archive} is refused: {_shortened(explain(error), 600)}.") from None
    finally:
        os.close(root)


class _Unpacker:
    """Paths are given to the system from the folder on, so that its own place takes none of their length.

    Links are made last, so that nothing is written through one.
    """

    def __init__(self, root: int, limit_bytes: int) -> None:
        self._root = root
        self._limit_bytes = limit_bytes
        self._bytes = 0
        self._implied_folders = 0
        self._links: dict[str, str] = {}

    def unpack(self, path: Path, folder_name: str) -> str:
        with tar_reader.open_archive(path) as archive:
            for number, entry in enumerate(archive.entries(), 1):
                has_too_many = number == _COUNTED_FROM and tar_reader.has_more_entries(path, MOST_ENTRIES)
                if has_too_many or number > MOST_ENTRIES:
                    raise InputError(f"it unpacks to over {MOST_ENTRIES:,} files and folders")
                self._extract(archive, entry)
        for name, text in self._links.items():
            self._link(name, text)
        _check_links(self._links, folder_name)
        return archive.comment

    def _extract(self, archive: tar_reader.Archive, entry: tarfile.TarInfo) -> None:
        name = _inside(entry.name)
        self._add_size(entry.size)
        if entry.isdir():
            self._make_folder(name)
        elif entry.issym():
            _check_text(entry.linkname)
            with self._parent(name):  # made now, while no link can lead it astray
                self._links[name] = entry.linkname
        elif entry.islnk():
            self._copy(_inside(entry.linkname), name)
        elif entry.isfile():
            self._write(archive.content(entry), name, entry.mode)
        else:
            raise InputError(f'"{_shortened(name)}" is a device or a FIFO')

    def _add_size(self, size: int) -> None:
        self._bytes += size
        if self._bytes > self._limit_bytes:
            raise InputError(f"it unpacks to over {size_text(self._limit_bytes)} (a model: see --max-unpacked)")

    def _make_folder(self, name: str) -> None:
        with self._parent(name) as (parent, last):
            try:
                os.mkdir(last, dir_fd=parent)
            except FileExistsError:
                if not stat.S_ISDIR(os.stat(last, dir_fd=parent).st_mode):
                    raise

    def _copy(self, source: str, name: str) -> None:
        with self._open(source, "rb") as content:
            status = os.fstat(content.fileno())
            if source != name:  # tar stores a file that it is given twice as a link to itself
                self._add_size(status.st_size)
                self._write(content, name, status.st_mode)

    def _write(self, content: IO[bytes], name: str, mode: int) -> None:
        with self._open(name, "wb") as file:
            shutil.copyfileobj(content, file, _BLOCK)
            os.fchmod(file.fileno(), mode & 0o755 | 0o600)

    def _link(self, name: str, text: str) -> None:
        with self._parent(name) as (parent, last):
            try:
                os.symlink(text, last, dir_fd=parent)
            except FileExistsError:
                raise InputError(
                    f'File exists where the link "{_shortened(name)}" belongs, or an entry lies below a link'
                ) from None

    def _open(self, name: str, mode: str) -> IO[bytes]:
        with self._parent(name) as (parent, last):
            return open(last, mode, opener=partial(os.open, mode=0o600, dir_fd=parent))

    @contextmanager
    def _parent(self, name: str) -> Iterator[tuple[int, str]]:
        """The open folder that holds an entry, which is made if need be, and the entry's own name in it."""
        folder, _, last = name.rpartition("/")
        try:
            descriptor = os.open(folder or ".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._root)
        except FileNotFoundError:
            descriptor = self._make_parents(folder.split("/"))
        try:
            yield descriptor, last
        finally:
            os.close(descriptor)

    def _make_parents(self, steps: Sequence[str]) -> int:
        """Make the folders that the archive has no entries for, and open the last."""
        descriptor = os.dup(self._root)
        for step in steps:
            above = descriptor
            try:
                with suppress(FileExistsError):
                    os.mkdir(step, dir_fd=above)
                    self._implied_folders += 1
                if self._implied_folders > _MOST_IMPLIED_FOLDERS:
                    raise InputError(f"its paths imply over {_MOST_IMPLIED_FOLDERS:,} unlisted folders")
                descriptor = os.open(step, os.O_RDONLY | os.O_DIRECTORY, dir_fd=above)
            finally:
                os.close(above)
        return descriptor


def _inside(name: str) -> str:
    """An entry's path from the folder on, without needless steps."""
    steps = _steps(name)
    if name.startswith("/") or ".." in steps:
        raise InputError(f'the path "{_shortened(name)}" leads outside it')
    path = "/".join(steps) or "."
    _check_text(path)
    return path


def _check_text(path: str) -> None:
    if "\0" in path:
        raise InputError(f"the path {_shortened(path)!r} holds a NUL character")
    if len(os.fsencode(path)) > MOST_PATH_BYTES:
        raise InputError(f'the path "{_shortened(path)}" is over {MOST_PATH_BYTES:,} bytes long')


def _check_links(links: dict[str, str], folder_name: str) -> None:
    """Follow each link as the system would. `os.path.realpath` stops following, in silence, where a path gets long."""
    root: _Tree = {}
    for name, text in links.items():
        *folders, last = map(_as_compared, name.split("/"))
        tree = root
        for folder in folders:
            below = tree.setdefault(folder, {})
            assert isinstance(below, dict)  # the links could all be made, so none lies below another
            tree = below
        tree[last] = text
    steps_taken = 0
    for name, text in links.items():
        is_inside, steps = _follow(name, root, _as_compared(folder_name))
        if not is_inside:
            raise InputError(f'the link "{_shortened(name)}" leads outside it, to {_shortened(text)}')
        steps_taken += steps
        if steps_taken > _MOST_LINK_STEPS:
            raise InputError(f"following its links takes over {_MOST_LINK_STEPS:,} steps")


def _follow(name: str, root: _Tree, folder_name: str) -> tuple[bool, int]:
    """Whether a path stays inside, and how many steps it took to tell. It may go up once and come straight back."""
    trail: list[_Tree] = [root]  # the folders from the root to the present one; empty just above the root
    ahead = _steps(name)[::-1]
    hops = steps = 0
    while ahead and hops <= _MOST_HOPS:
        step = _as_compared(ahead.pop())
        steps += 1
        if not trail:
            if step != folder_name:
                return False, steps
            trail.append(root)
        elif step == "..":
            trail.pop()
        elif isinstance(found := trail[-1].get(step, {}), dict):
            trail.append(found)
        elif found.startswith("/"):
            return False, steps
        else:
            hops += 1
            ahead += reversed(_steps(found))
    return bool(trail), steps


def _steps(path: str) -> list[str]:
    return [step for step in path.split("/") if step not in ("", ".")]


def _as_compared(name: str) -> str:
    """macOS takes names that differ only in case or in the form of their accents for the same."""
    return unicodedata.normalize("NFD", name).casefold() if sys.platform == "darwin" else name


def _shortened(text: str, length: int = 200) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-length // 2 :]}"

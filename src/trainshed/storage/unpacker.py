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

MAX_ENTRIES = 1_000_000
MAX_PATH_BYTES = 4096

_BLOCK_BYTES = 1 << 20
_COUNT_AHEAD_AT = 10_000  # after this many entries, the rest are counted before they are written
_MAX_IMPLIED_FOLDERS = 20_000  # a path of a few compressed bytes can imply 2,000
MAX_HOPS = 40  # from link to link; the kernel follows no more
_MAX_LINK_STEPS = 20_000_000
_MAX_COMPLAINT_LENGTH = 600
# The errors that a bad archive can cause, as opposed to those of the machine.
_ERRORS_OF_THE_ARCHIVE = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENOENT, errno.ENAMETOOLONG, errno.EILSEQ)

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
        if isinstance(error, OSError) and error.errno not in (None, *_ERRORS_OF_THE_ARCHIVE):  # such as a full disk
            raise
        complaint = shortened(explain(error), _MAX_COMPLAINT_LENGTH)
        raise InputError(f"{title or archive} is refused: {complaint}.") from None
    finally:
        os.close(root)


class _Unpacker:
    """Unpacks one archive into the open folder `root`.

    All paths are relative to that folder, so its own path does not count against the system's limit on their length.
    Symbolic links are made last, so that nothing is written through one.
    """

    def __init__(self, root: int, limit_bytes: int) -> None:
        self._root = root
        self._limit_bytes = limit_bytes
        self._bytes = 0
        self._implied_folders = 0
        self._links: dict[str, str] = {}

    def unpack(self, path: Path, folder_name: str) -> str:
        """Write every entry, check the links, and return the archive's comment."""
        with tar_reader.open_archive(path) as archive:
            for number, entry in enumerate(archive.entries(), 1):
                has_too_many = number == _COUNT_AHEAD_AT and tar_reader.has_more_entries(path, MAX_ENTRIES)
                if has_too_many or number > MAX_ENTRIES:
                    raise InputError(f"it unpacks to over {MAX_ENTRIES:,} files and folders")
                self._extract(archive, entry)
        for name, text in self._links.items():
            self._make_link(name, text)
        _check_links(self._links, folder_name)
        return archive.comment

    def _extract(self, archive: tar_reader.Archive, entry: tarfile.TarInfo) -> None:
        name = safe_path(entry.name)
        self._add_size(entry.size)
        if entry.isdir():
            self._make_folder(name)
        elif entry.issym():
            check_path_text(entry.linkname)
            with self._parent(name):  # made now, while no link can lead it astray
                self._links[name] = entry.linkname
        elif entry.islnk():
            self._copy_hard_link(safe_path(entry.linkname), name)
        elif entry.isfile():
            self._write(archive.content(entry), name, entry.mode)
        else:
            raise InputError(f'"{shortened(name)}" is a device or a FIFO')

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

    def _copy_hard_link(self, source: str, name: str) -> None:
        """Unpack a hard link as a copy of the file that it names."""
        with self._open(source, "rb") as content:
            status = os.fstat(content.fileno())
            if source != name:  # tar stores a file that it is given twice as a link to itself
                self._add_size(status.st_size)
                self._write(content, name, status.st_mode)

    def _write(self, content: IO[bytes], name: str, mode: int) -> None:
        with self._open(name, "wb") as file:
            shutil.copyfileobj(content, file, _BLOCK_BYTES)
            # No set-id bits and no writing by others; the owner can always read and write.
            os.fchmod(file.fileno(), (mode & 0o755) | 0o600)

    def _make_link(self, name: str, text: str) -> None:
        with self._parent(name) as (parent, last):
            try:
                os.symlink(text, last, dir_fd=parent)
            except FileExistsError:
                raise InputError(
                    f'File exists where the link "{shortened(name)}" belongs, or an entry lies below a link'
                ) from None

    def _open(self, name: str, mode: str) -> IO[bytes]:
        with self._parent(name) as (parent, last):
            return open(last, mode, opener=partial(os.open, mode=0o600, dir_fd=parent))

    @contextmanager
    def _parent(self, name: str) -> Iterator[tuple[int, str]]:
        """Open the folder that holds an entry, making it if need be. Yields its descriptor and the entry's own name."""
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
                if self._implied_folders > _MAX_IMPLIED_FOLDERS:
                    raise InputError(f"its paths imply over {_MAX_IMPLIED_FOLDERS:,} unlisted folders")
                descriptor = os.open(step, os.O_RDONLY | os.O_DIRECTORY, dir_fd=above)
            finally:
                os.close(above)
        return descriptor


def safe_path(name: str) -> str:
    """An entry's name as a plain relative path. Raises `InputError` if it leads outside the folder."""
    steps = path_steps(name)
    if name.startswith("/") or ".." in steps:
        raise InputError(f'the path "{shortened(name)}" leads outside it')
    path = "/".join(steps) or "."
    check_path_text(path)
    return path


def check_path_text(path: str) -> None:
    """Raise `InputError` for a path that no system call takes."""
    if "\0" in path:
        raise InputError(f"the path {shortened(path)!r} holds a NUL character")
    if len(os.fsencode(path)) > MAX_PATH_BYTES:
        raise InputError(f'the path "{shortened(path)}" is over {MAX_PATH_BYTES:,} bytes long')


def _check_links(links: dict[str, str], folder_name: str) -> None:
    """Raise `InputError` if any link leads outside the folder.

    Each link is followed as the system would. `os.path.realpath` will not do: it silently stops at a long path.
    """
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
            raise InputError(f'the link "{shortened(name)}" leads outside it, to {shortened(text)}')
        steps_taken += steps
        if steps_taken > _MAX_LINK_STEPS:
            raise InputError(f"following its links takes over {_MAX_LINK_STEPS:,} steps")


def _follow(name: str, root: _Tree, folder_name: str) -> tuple[bool, int]:
    """Return whether a path stays inside the folder, and how many steps it took to tell.

    A path may go up out of the folder once, if its next step comes straight back.
    """
    trail: list[_Tree] = [root]  # the folders from the root to the present one; empty just above the root
    ahead = path_steps(name)[::-1]  # the steps still to take, with the next one last
    hops = 0
    steps = 0
    while ahead and hops <= MAX_HOPS:
        step = _as_compared(ahead.pop())
        steps += 1
        if not trail:
            if step != folder_name:
                return False, steps
            trail.append(root)
        elif step == "..":
            trail.pop()
        else:
            found = trail[-1].get(step, {})
            if isinstance(found, dict):  # a folder, or anything else that is no link
                trail.append(found)
            elif found.startswith("/"):
                return False, steps
            else:
                hops += 1
                ahead += reversed(path_steps(found))
    return bool(trail), steps


def path_steps(path: str) -> list[str]:
    """The parts of a path, without empty ones and "."."""
    return [step for step in path.split("/") if step not in ("", ".")]


def _as_compared(name: str) -> str:
    """A name in the form in which the file system compares it. macOS ignores case and the encoding of accents."""
    return unicodedata.normalize("NFD", name).casefold() if sys.platform == "darwin" else name


def shortened(text: str, length: int = 200) -> str:
    """A text for an error message, with its middle cut out if it is long."""
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-length // 2 :]}"

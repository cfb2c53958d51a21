"""Unpacking one layer, which may come from anyone, into its folder in the cache.

Its files are stored under numbers, and everything else is only listed. So no path from the archive reaches the system.
"""

import math
import os
import shutil
import tarfile
from collections.abc import Callable
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import IO, cast

import msgspec

from trainshed.core.errors import InputError
from trainshed.images.entries import Entry, Type, is_valid_id, set_attributes, storable_time
from trainshed.images.errors import ImageError
from trainshed.images.layer_stream import BLOCK_BYTES, DAMAGE, LayerStream
from trainshed.images.limits import Budget
from trainshed.images.slots import LayerRecord
from trainshed.storage.tar_reader import Archive
from trainshed.storage.unpacker import check_path_text, safe_path, shortened
from trainshed.system.files import remove_tree

TAR_TYPES = {
    Type.FILE: tarfile.REGTYPE,
    Type.FOLDER: tarfile.DIRTYPE,
    Type.SYMBOLIC_LINK: tarfile.SYMTYPE,
    Type.HARD_LINK: tarfile.LNKTYPE,
    Type.FIFO: tarfile.FIFOTYPE,
    Type.DEVICE: tarfile.CHRTYPE,
}

_MODE_BITS = 0o7777
_FILES = "files"
_ENTRIES = "entries"
_TYPES = {tar_type: entry_type for entry_type, tar_type in TAR_TYPES.items()}
_TYPES |= dict.fromkeys(tarfile.REGULAR_TYPES, Type.FILE)
_TYPES[tarfile.BLKTYPE] = Type.DEVICE


def unpack_layer(
    file: BufferedReader, diff_id: str, folder: Path, budget: Budget, on_bytes: Callable[[int], None]
) -> LayerRecord:
    """Unpack a layer into its folder, and verify it. Raises `ImageError`, and then leaves no files."""
    files = folder / _FILES
    remove_tree(files)  # of a process that was killed
    files.mkdir(parents=True)
    descriptor = os.open(files, os.O_RDONLY | os.O_DIRECTORY)
    try:
        unpacker = _Unpacker(descriptor, f"{folder.name}/{_FILES}", budget)
        entries = unpacker.unpack(LayerStream(file, diff_id, on_bytes))
        (folder / _ENTRIES).write_bytes(msgspec.msgpack.encode(entries))
    except BaseException as error:
        remove_tree(files)
        if isinstance(error, DAMAGE):
            raise ImageError(f"it is not a whole tar archive: {error}") from None
        if isinstance(error, InputError):
            raise ImageError(str(error)) from None
        raise
    finally:
        os.close(descriptor)
    return LayerRecord(unpacker.size, len(entries), unpacker.has_owners)


def read_entries(folder: Path) -> list[Entry]:
    """The entries of the layer that was unpacked into this folder."""
    return msgspec.msgpack.decode((folder / _ENTRIES).read_bytes(), type=list[Entry])


class _Unpacker:
    """Writes one layer's files into the open folder `files`, which entries refer to as `files_path`."""

    def __init__(self, files: int, files_path: str, budget: Budget) -> None:
        self.size = 0
        self.has_owners = True
        self._files = files
        self._files_path = files_path
        self._budget = budget

    def unpack(self, stream: LayerStream) -> list[Entry]:
        archive = Archive(cast(IO[bytes], stream))
        entries = []
        for number, header in enumerate(archive.entries()):
            size = header.size + len(header.name) + len(header.linkname)
            self._budget.spend(size, entries=1)
            self.size += size
            entry = self._entry(header, number)
            if entry.type is Type.FILE:
                self._write(archive.content(header), str(number), entry)
                if stream.has_ended_early:
                    raise tarfile.ReadError("unexpected end of data")
            entries.append(entry)
        stream.verify()
        return entries

    def _entry(self, header: tarfile.TarInfo, number: int) -> Entry:
        path = safe_path(header.name.lstrip("/"))
        entry_type = _TYPES.get(header.type)
        if entry_type is None:
            raise ImageError(f'"{shortened(path)}" is of no known type')
        if not (is_valid_id(header.uid) and is_valid_id(header.gid)):
            raise ImageError(f'"{shortened(path)}" has an impossible owner')
        if not math.isfinite(header.mtime):
            raise ImageError(f'"{shortened(path)}" has an impossible time')
        target = ""
        if entry_type is Type.FILE:
            target = f"{self._files_path}/{number}"
        elif entry_type is Type.HARD_LINK:
            target = safe_path(header.linkname.lstrip("/"))
        elif entry_type is Type.SYMBOLIC_LINK:
            target = header.linkname
            check_path_text(target)
            if not target:
                raise ImageError(f'the link "{shortened(path)}" is empty')
        mode = header.mode & _MODE_BITS
        modified_at = storable_time(header.mtime)
        return Entry(os.fsencode(path), entry_type, mode, header.uid, header.gid, modified_at, os.fsencode(target))

    def _write(self, content: IO[bytes], name: str, entry: Entry) -> None:
        with open(name, "xb", opener=partial(os.open, mode=0o600, dir_fd=self._files)) as file:
            shutil.copyfileobj(content, file, BLOCK_BYTES)
        self.has_owners &= set_attributes(name, entry, self._files)

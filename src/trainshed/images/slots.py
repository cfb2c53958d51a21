"""The folders of the images' cache, and the locks by which several processes and `gc` share them.

images/
  roots/DIGEST/      an image: `root`, its file system, whose files are hard links to those of its layers
  layers/DIFF_ID/    a layer: its files under numbers, and `entries`, which lists their paths and all else
  tags/              the digest that each reference led to when it was last asked
  SHORT_DIGEST/      the working copies of an image, on which PRoot runs
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from trainshed.images.digests import short_digest
from trainshed.images.manifests import Settings
from trainshed.system import paths
from trainshed.system.files import atomic_file, remove_tree
from trainshed.system.locks import try_lock

T = TypeVar("T")

ROOTS = "roots"
LAYERS = "layers"
ROOT = "root"

_POLL_S = 0.05


class LayerRecord(Struct, frozen=True):
    """What is known of an unpacked layer."""

    size: int
    entry_count: int
    has_owners: bool


class ImageRecord(Struct, frozen=True):
    """What is known of an unpacked image."""

    reference: str  # by which it was first pulled
    settings: Settings
    diff_ids: list[str]  # the lowest first
    has_owners: bool
    own_size: int  # beyond that of its layers


def area() -> Path:
    """The folder of the images' cache. Other users cannot enter it, whatever the modes of the files within."""
    folder = paths.cache() / "images"
    with suppress(OSError):  # whoever goes on to use it says why that fails
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


class Slot:
    """The folder of one image or one layer. It is whole once it has its record, which is written last."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._record = folder / "record.json"
        self._mark = folder.with_name(f"{folder.name}.used")  # which its users lock and touch

    @classmethod
    def of_image(cls, digest: str) -> "Slot":
        return cls(area() / ROOTS / digest.replace(":", "-"))  # a colon would split PATH, and a mount's options

    @classmethod
    def of_layer(cls, diff_id: str) -> "Slot":
        return cls(area() / LAYERS / diff_id.replace(":", "-"))

    @classmethod
    def all_in(cls, kind: str) -> list["Slot"]:
        """The slots in `ROOTS` or in `LAYERS`, whole or not."""
        return [cls(path) for path in sorted(area().glob(f"{kind}/*")) if path.is_dir()]

    @property
    def digest(self) -> str:
        return self.folder.name.replace("-", ":")

    @property
    def copies(self) -> Path:
        """The folder of an image's working copies.

        Its path is short, since PRoot moves a Unix socket whose path on the machine is over 107 bytes to the machine's
        /tmp, where other users can reach it.
        """
        return area() / short_digest(self.digest)

    def hold(self) -> int:
        """Keep it from `remove` until the returned descriptor is closed. Call this before looking at its record."""
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        mark = os.open(self._mark, os.O_RDONLY | os.O_CREAT, 0o666)
        fcntl.flock(mark, fcntl.LOCK_SH)
        with suppress(OSError):  # from a cache that cannot be written, nothing is removed either
            os.utime(mark)
        return mark

    @contextmanager
    def turn_to_fill(self, while_waiting: Callable[[], None]) -> Iterator[None]:
        """Be the one process that fills it. `while_waiting` is called again and again, and may raise to give up."""
        path = self.folder.with_name(f"{self.folder.name}.lock")
        lock = try_lock(path)
        while lock is None:
            while_waiting()
            time.sleep(_POLL_S)
            lock = try_lock(path)
        try:
            yield
        finally:
            os.close(lock)

    def record(self, kind: type[T]) -> T | None:
        """Its record, or None unless it is whole."""
        try:
            return msgspec.json.decode(self._record.read_bytes(), type=kind)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def finish(self, record: Struct) -> None:
        """Declare it whole, once its files are on the disk."""
        from trainshed.system.durability import sync_tree  # a usual job fills no slot

        sync_tree(self.folder)
        with atomic_file(self._record, durable=False) as file:
            file.write(msgspec.json.encode(record))

    def last_used(self) -> float | None:
        """When it was last held, or None while it is."""
        lock = try_lock(self._mark)
        if lock is None:
            return None
        os.close(lock)
        return self._mark.stat().st_mtime

    def remove(self, unless: Callable[[], bool] = lambda: False) -> bool:
        """Remove it. Returns False, and leaves it, if it is held or `unless` says so while nobody can hold it."""
        lock = try_lock(self._mark)
        if lock is None:
            return False
        try:
            if unless():
                return False
            self._record.unlink(missing_ok=True)  # first, so that what is left of it is never taken for whole
            remove_tree(self.copies)
            remove_tree(self.folder)
        finally:
            os.close(lock)
        return True

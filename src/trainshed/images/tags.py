"""What each reference led to when its source was last asked."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from trainshed.images.manifests import Digest
from trainshed.images.slots import ImageRecord, Slot, area
from trainshed.system.files import atomic_file


class Tag(Struct, frozen=True):
    """The answer that a source gave."""

    digest: Digest
    file_state: str = ""  # of an archive; while it stays the same, the archive need not be read again


def recall(name: str) -> Tag | None:
    """The last answer for a reference in full, if its image is still in the cache."""
    tag = _read(_path(name))
    return tag if tag and Slot.of_image(tag.digest).record(ImageRecord) else None


def remember(name: str, tag: Tag) -> None:
    with suppress(OSError):  # it only saves time, and a full disk should not stop a cached image
        if _read(_path(name)) != tag:
            with atomic_file(_path(name), durable=False) as file:
                file.write(msgspec.json.encode(tag))


def forget(name: str) -> None:
    with suppress(OSError):
        _path(name).unlink()


def forget_image(digest: str) -> None:
    """Forget the answers that lead to this image."""
    for path in area().glob("tags/*"):
        tag = _read(path)
        if tag and tag.digest == digest:
            path.unlink(missing_ok=True)


def _read(path: Path) -> Tag | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=Tag)
    return None


def _path(name: str) -> Path:
    return area() / "tags" / hashlib.sha256(os.fsencode(name)).hexdigest()

"""The index of an S3 place: what S3 cannot hold of a folder, and the commit that is under way.

The objects alone are the checkpoints. The index only adds facts about objects whose ETags it knows, so a place that
another program has written or changed can be restored too.
"""

import hashlib
import os
import stat
from pathlib import Path

from msgspec import Struct

from trainshed.storage.checkpoints.places.layout import OWN_FOLDER
from trainshed.system.files import data_ranges

FORMAT = 1
INDEX_KEY = f"{OWN_FOLDER}/index.json"
INCOMING = f"{OWN_FOLDER}/incoming/"

_MAX_KEY_BYTES = 1024
_MAX_SEGMENT_BYTES = 255
_STAT_BLOCK_BYTES = 512  # the unit of st_blocks
_SMALLEST_HOLE = 256 << 10  # a smaller one is not worth a request of its own


class Leaf(Struct, frozen=True, omit_defaults=True):
    """A file, a link or an empty folder."""

    mode: int  # with its kind
    modified_ns: int = 0
    size: int = 0
    etag: str = ""
    link: str = ""
    data: list[tuple[int, int]] | None = None  # of a sparse file, the ranges that are no holes

    @classmethod
    def of(cls, path: Path) -> "Leaf":
        """Describe what is at a path."""
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return cls(status.st_mode, link=os.readlink(path))
        if stat.S_ISDIR(status.st_mode):
            return cls(status.st_mode)
        is_sparse = status.st_blocks * _STAT_BLOCK_BYTES + _SMALLEST_HOLE <= status.st_size
        data = _data_with_small_holes(path) if is_sparse else None
        return cls(status.st_mode, status.st_mtime_ns, status.st_size, data=data)

    @property
    def is_file(self) -> bool:
        """Whether it is a regular file. Only those have an object in S3."""
        return stat.S_ISREG(self.mode)


class Commit(Struct, frozen=True):
    """A change of state. It counts from the moment at which all its uploads are there."""

    leaves: dict[str, Leaf]
    uploads: dict[str, str]  # each file's key: its own if the name is new, and otherwise one under INCOMING
    removed: list[str]


class Index(Struct, frozen=True):
    """The content of INDEX_KEY."""

    format: int = FORMAT
    leaves: dict[str, Leaf] = {}
    pending: Commit | None = None


def key_of(name: str, prefix_bytes: int) -> str:
    """The key of a file, below the place's prefix. A name that S3 cannot hold gets a stand-in."""
    encoded = os.fsencode(name)
    is_unicode = name.encode(errors="replace") == encoded
    if is_unicode and prefix_bytes + len(encoded) <= _MAX_KEY_BYTES:
        return name
    return f"{OWN_FOLDER}/renamed/{hashlib.sha256(encoded).hexdigest()}"


def is_path(name: str) -> bool:
    """Whether a key can be a path below /opt/ml/checkpoints."""
    parts = name.split("/")
    is_too_long = any(len(os.fsencode(part)) > _MAX_SEGMENT_BYTES for part in parts)
    return not ({"", ".", ".."}.intersection(parts) or "\0" in name or is_too_long)


def _data_with_small_holes(path: Path) -> list[tuple[int, int]]:
    """The ranges of a sparse file that hold data. Ranges with only a small hole between them are joined."""
    ranges: list[tuple[int, int]] = []
    with path.open("rb") as file:
        for start, end in data_ranges(file.fileno(), os.fstat(file.fileno()).st_size):
            if ranges and start - ranges[-1][1] < _SMALLEST_HOLE:
                earlier_start, _ = ranges.pop()
                ranges.append((earlier_start, end))
            else:
                ranges.append((start, end))
    return ranges

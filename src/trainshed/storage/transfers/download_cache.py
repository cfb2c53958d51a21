"""Objects that earlier jobs downloaded, kept by their ETag.

An entry is a hard link to a job's own file where it can be, so it costs no copy, appears whole, and can be evicted
while jobs read it. The cache only ever saves time: whatever goes wrong in it is a miss.
"""

import hashlib
import math
import os
import time
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from trainshed.core.errors import InputError
from trainshed.storage.transfers.blobs import Blob
from trainshed.system import paths
from trainshed.system.files import atomic_file, copy_file
from trainshed.system.locks import locked

LIMIT_VARIABLE = "TRAINSHED_DOWNLOAD_CACHE_GB"
_DEFAULT_LIMIT_GB = 50
_GB = 1e9
_EVICTIONS_FOR_ALL = 100  # so many turn the whole cache over
_URI_IN_NAME = 190  # characters; with the digest and the marks of a partial file, they fit the 255 bytes of a name


def limit_bytes() -> int:
    """The size that the user allows the cache. Raises `InputError` if the variable is no such number."""
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * _GB)
    raise InputError(f'{LIMIT_VARIABLE} must be a number of gigabytes, such as 50 or 0, not "{text}".')


class DownloadCache:
    """The cache of the objects of one S3 endpoint.

    `may_link` promises that the files given to it, and taken from it, will never be written to.
    """

    def __init__(self, endpoint: str, *, may_link: bool) -> None:
        self._endpoint = endpoint
        self._may_link = may_link
        self._limit = limit_bytes()
        self._folder = paths.downloads()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._objects = self._folder / "objects"
        self._objects.mkdir(exist_ok=True)
        self._taken_bytes = 0
        self._room = 0  # how much `write` may add before it has to evict again

    def turn(self, blobs: list[Blob]) -> AbstractContextManager[int]:
        """A lock to hold while getting these objects, so that only the first host or job downloads them."""
        locations = "\n".join(blob.location for blob in blobs)
        lock_name = hashlib.blake2b(locations.encode(), digest_size=2).hexdigest()
        return locked(self._folder / "turns" / lock_name)

    def take(self, blob: Blob, target: str) -> bool:
        """Put the cached copy of an object at `target`. Returns False if there is none."""
        if not (blob.etag and self._limit):
            return False
        entry = self._entry(blob)
        try:
            with open(entry, "rb") as file:
                status = os.fstat(file.fileno())
                # Entries are not synced, and what a power cut kept from the disk shows as a hole or a short file.
                if status.st_size != blob.size or (blob.size and file.seek(0, os.SEEK_HOLE) != blob.size):
                    os.unlink(entry)
                    return False
            os.utime(entry, ns=(time.time_ns(), status.st_mtime_ns))  # the access time says when it was last used
            self._link_or_copy(entry, target)
        except OSError:
            return False
        self._taken_bytes += blob.size
        return True

    def keep(self, files: dict[str, Blob]) -> None:
        """Add downloaded files, given by their paths, and evict the entries that were used least recently.

        Only as many are added as fit beside the entries that this job has taken.
        """
        room = self._limit - self._taken_bytes
        chosen = {}
        for path, blob in files.items():
            if blob.etag and 0 < blob.size <= room:
                chosen[path] = blob
                room -= blob.size
        with suppress(OSError), locked(self._folder / "lock"):
            self._shrink_to(self._limit - sum(blob.size for blob in chosen.values()))
            for path, blob in chosen.items():
                with suppress(FileExistsError):
                    self._link_or_copy(path, self._entry(blob))

    def open(self, blob: Blob) -> BinaryIO:
        """Open what `write` has kept. Raises `OSError` if there is none, or it lacks the size that the blob names."""
        with ExitStack() as on_error:
            file = on_error.enter_context(open(self._entry(blob), "rb"))
            if blob.size and file.seek(0, os.SEEK_HOLE) != blob.size:  # as in `take`
                raise FileNotFoundError(blob.location)
            os.utime(file.fileno())
            on_error.pop_all()
        file.seek(0)
        return file

    def write(self, blob: Blob, content: bytes) -> None:
        """Keep some bytes. Room is made for many such at once, since that takes a look at every entry."""
        if len(content) > self._limit:
            return
        with suppress(OSError):
            self._objects.mkdir(parents=True, exist_ok=True)  # a server outlives the cache's removal
            with locked(self._folder / "lock"):
                if len(content) > self._room:
                    self._room = max(len(content), self._limit // _EVICTIONS_FOR_ALL)
                    self._shrink_to(self._limit - self._room)
                self._room -= len(content)
                with atomic_file(Path(self._entry(blob)), durable=False) as file:
                    file.write(content)

    def forget(self, blob: Blob) -> None:
        with suppress(OSError):
            os.unlink(self._entry(blob))

    def _entry(self, blob: Blob) -> str:
        """The path at which this version of an object is cached."""
        identity = f"{self._endpoint}\n{blob.location}\n{blob.etag}".encode()
        digest = hashlib.blake2b(identity, digest_size=20).hexdigest()
        uri = quote(blob.location, safe="", errors="replace")[:_URI_IN_NAME]  # `gc` shows it
        return f"{self._objects}/{digest}-{uri}"

    def _link_or_copy(self, source: str, target: str) -> None:
        """Make `target` a hard link to `source` if that is allowed and possible, and otherwise a copy."""
        if self._may_link:
            with suppress(OSError):
                os.link(source, target)
                return
        partial = f"{os.path.dirname(target)}/.{os.urandom(8).hex()}.partial"
        try:
            copy_file(source, partial)
            os.replace(partial, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)

    def _shrink_to(self, size: int) -> None:
        """Remove the entries that were used least recently, until the rest take at most `size` bytes."""
        with os.scandir(self._objects) as listing:
            entries = [(entry.stat().st_atime_ns, entry.stat().st_size, entry.path) for entry in listing]
        for _, entry_size, path in sorted(entries, reverse=True):
            size -= entry_size
            if size < 0:
                os.unlink(path)

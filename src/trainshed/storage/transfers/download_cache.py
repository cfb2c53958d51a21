"""Objects that earlier jobs downloaded, kept by their ETag.

An entry is a hard link to a job's own file where it can be, so it costs no copy, appears whole, and can be evicted
while jobs read it. The cache only ever saves time: whatever goes wrong in it is a miss.
"""

import hashlib
import math
import os
import time
from contextlib import AbstractContextManager, suppress

from trainshed.core.errors import InputError
from trainshed.storage.transfers.blobs import Blob
from trainshed.system import paths
from trainshed.system.files import copy_file
from trainshed.system.locks import locked

LIMIT_VARIABLE = "TRAINSHED_DOWNLOAD_CACHE_GB"
_DEFAULT_LIMIT_GB = 50


def limit_bytes() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise InputError(f'{LIMIT_VARIABLE} must be a number of gigabytes, such as 50 or 0, not "{text}".')


class DownloadCache:
    """`may_link` says that the files given to it, and taken from it, will never be written to."""

    def __init__(self, endpoint: str, *, may_link: bool) -> None:
        self._endpoint = endpoint
        self._may_link = may_link
        self._limit = limit_bytes()
        self._folder = paths.downloads()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._objects = self._folder / "objects"
        self._objects.mkdir(exist_ok=True)
        self._taken_bytes = 0

    def turn(self, blobs: list[Blob]) -> AbstractContextManager[int]:
        """Hosts and jobs that want the same objects take turns, so that only the first downloads them."""
        wanted = hashlib.blake2b("\n".join(blob.location for blob in blobs).encode(), digest_size=2).hexdigest()
        return locked(self._folder / "turns" / wanted)

    def take(self, blob: Blob, target: str) -> bool:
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
            os.utime(entry, ns=(time.time_ns(), status.st_mtime_ns))
            self._share(entry, target)
        except OSError:
            return False
        self._taken_bytes += blob.size
        return True

    def keep(self, files: dict[str, Blob]) -> None:
        """Add as many as fit beside those that were taken, in place of those unused for longest."""
        room, chosen = self._limit - self._taken_bytes, {}
        for path, blob in files.items():
            if blob.etag and 0 < blob.size <= room:
                chosen[path], room = blob, room - blob.size
        with suppress(OSError), locked(self._folder / "lock"):
            self._shrink_to(self._limit - sum(blob.size for blob in chosen.values()))
            for path, blob in chosen.items():
                with suppress(FileExistsError):
                    self._share(path, self._entry(blob))

    def _entry(self, blob: Blob) -> str:
        identity = f"{self._endpoint}\n{blob.location}\n{blob.etag}".encode()
        return f"{self._objects}/{hashlib.blake2b(identity, digest_size=20).hexdigest()}"

    def _share(self, source: str, target: str) -> None:
        if self._may_link:
            with suppress(OSError):
                return os.link(source, target)
        partial = f"{os.path.dirname(target)}/.{os.urandom(8).hex()}.partial"
        try:
            copy_file(source, partial)
            return os.replace(partial, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)

    def _shrink_to(self, size: int) -> None:
        with os.scandir(self._objects) as entries:
            newest_first = sorted(((e.stat().st_atime_ns, e.stat().st_size, e.path) for e in entries), reverse=True)
        for _, entry_size, path in newest_first:
            size -= entry_size
            if size < 0:
                os.unlink(path)

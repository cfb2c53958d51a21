"""Measuring and emptying places in the embedded S3 from outside the server, which may be running."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trainshed.aws_api.s3.store import ABOVE_ALL_KEYS, open_index
from trainshed.core.locations import split_s3
from trainshed.store.connection import transaction

_WITHIN = "bucket = ? AND key >= ? AND key < ?"


class Contents(NamedTuple):
    """What a place holds, with the times at which the first and the last of its objects were written."""

    objects: int
    size: int
    oldest: float
    newest: float


class Places:
    """The index of the embedded S3. A place is the URI of an object, or of a folder if it ends with a slash."""

    def __init__(self, folder: Path) -> None:
        self._files = folder / "files"
        self._db = open_index(folder)

    def close(self) -> None:
        self._db.close()

    def contents(self, place: str) -> Contents | None:
        """What a place holds. None if it is empty."""
        query = f"SELECT count(*), sum(size), min(modified_at), max(modified_at) FROM objects WHERE {_WITHIN}"
        contents = Contents(*self._db.execute(query, _bounds(place)).fetchone())
        return contents if contents.objects else None

    def read(self, uri: str) -> Iterator[bytes]:
        """The parts of an object, of which there are none if it does not exist."""
        for path in self._files_in(uri):
            yield path.read_bytes()

    def drop(self, place: str, seen: Contents) -> list[Path] | None:
        """Take a place's objects out of the index, and return their files for the caller to delete.

        Returns None, and changes nothing, if the place no longer holds just what was `seen`.
        """
        bounds = _bounds(place)
        with transaction(self._db):
            if self.contents(place) != seen:
                return None
            files = self._files_in(place)
            objects = f"FROM objects WHERE {_WITHIN}"
            self._db.execute(f"DELETE FROM parts WHERE content IN (SELECT content {objects})", bounds)
            self._db.execute(f"DELETE {objects}", bounds)
        return files

    def _files_in(self, place: str) -> list[Path]:
        query = f"SELECT file FROM objects JOIN parts USING (content) WHERE {_WITHIN} ORDER BY key, number"
        return [self._files / name for (name,) in self._db.execute(query, _bounds(place))]


def _bounds(place: str) -> tuple[str, bytes, bytes]:
    """A place's bucket, its lowest key, and the lowest key above it."""
    bucket, key = split_s3(place)
    lowest = key.encode(errors="surrogatepass")
    return bucket, lowest, lowest + (ABOVE_ALL_KEYS if place.endswith("/") else b"\0")

"""Checking content against the digest that names it."""

import hashlib
from typing import IO

from trainshed.images.errors import ImageError

_BLOCK_BYTES = 1 << 20
_SHOWN_DIGITS = 12


def digest_of(content: bytes, algorithm: str = "sha256") -> str:
    return f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"


def short_digest(digest: str) -> str:
    """The start of a digest, as Docker shows it."""
    return digest.partition(":")[2][:_SHOWN_DIGITS]


def verified(content: bytes, digest: str) -> bytes:
    """Return the content, or raise `ImageError` unless it has this digest."""
    _compare(digest_of(content, _algorithm(digest)), digest)
    return content


def verify_file(file: IO[bytes], digest: str) -> None:
    """Raise `ImageError` unless the whole file has this digest. Leaves the position at its start."""
    file.seek(0)
    checker = Checker(digest)
    for block in iter(lambda: file.read(_BLOCK_BYTES), b""):
        checker.add(block)
    checker.verify()
    file.seek(0)


class Checker:
    """Checks content that comes in blocks."""

    def __init__(self, digest: str) -> None:
        self._digest = digest
        self._hash = hashlib.new(_algorithm(digest))

    def add(self, block: bytes) -> None:
        self._hash.update(block)

    def verify(self) -> None:
        """Raise `ImageError` unless all that was added has the digest."""
        _compare(f"{self._hash.name}:{self._hash.hexdigest()}", self._digest)


def _algorithm(digest: str) -> str:
    return digest.partition(":")[0]


def _compare(found: str, expected: str) -> None:
    if found != expected:
        raise ImageError(f"what should have the digest {expected} has {found}, so it is damaged or was changed")

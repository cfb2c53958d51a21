"""What the cache asks of any source of images."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from io import BufferedReader
from pathlib import Path
from typing import Protocol

from trainshed.images.manifests import Description, Layer


class Source(Protocol):
    """The place that one reference leads to. Its methods raise `ImageError` or OSError."""

    def current_digest(self) -> str:
        """The digest of the image that the reference names now. Every job asks, so it must be quick."""

    def describe(self, digest: str) -> Description:
        """The settings and the layers of the image with this digest."""

    def open_layer(
        self, layer: Layer, downloads: Path, on_bytes: Callable[[int], None]
    ) -> AbstractContextManager[BufferedReader]:
        """A layer's archive as it is stored, checked against its digest if it has one.

        A source that must fetch it does so into the folder `downloads`, which may hold its start from an earlier
        try, and counts the bytes. Several threads call this at once.
        """

    def close(self) -> None:
        """Let go of its files and connections."""

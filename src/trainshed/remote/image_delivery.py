"""Sending a job's image to the hosts whose machines lack it. A job without an image does not load this module."""

import threading
from pathlib import Path

from trainshed.core.reporter import SILENT, Reporter
from trainshed.images.cache import get_image
from trainshed.images.transfer import export_image, import_image, is_cached
from trainshed.remote import requests, transfers
from trainshed.remote.client import DaemonClient
from trainshed.storage.transfers.meter import Meter
from trainshed.system.files import remove_tree

_PLACE = "image"


class ImageDelivery:
    """One image on its way from this machine's cache, so that no node needs its source or a registry's password."""

    def __init__(self, pinned: str, folder: Path, reporter: Reporter) -> None:
        self._pinned = pinned
        self._export = folder / _PLACE
        self._reporter = reporter
        self._packed: list[transfers.FileEntry] = []
        self._packing = threading.Lock()

    def send_to(self, client: DaemonClient) -> None:
        """Give one host the image, unless its machine has it. Several threads may call this at once."""
        if client.call(requests.HoldImage(self._pinned), bool):
            return
        client.put(_PLACE, self._pack(), "the image", self._reporter)
        with Meter(f"Unpacking the image on {client.host.name}", 0, self._reporter):
            client.call(requests.ImportImage(self._pinned, _PLACE), bool)

    def close(self) -> None:
        remove_tree(self._export)

    def _pack(self) -> list[transfers.FileEntry]:
        """The files that travel, which are written when the first host needs them."""
        with self._packing:
            if not self._packed:
                remove_tree(self._export)
                with Meter("Packing the image", 0, self._reporter):
                    export_image(get_image(self._pinned, self._reporter), self._export)
                self._packed = transfers.pack(self._export)
            return self._packed


def answer(request: requests.ImageRequest, folder: Path) -> bool:
    """In the daemon whose host has this folder: carry a request out. Returns whether the machine now has the image."""
    if isinstance(request, requests.ImportImage):
        try:
            import_image(folder / request.place, request.pinned, SILENT)
        finally:
            remove_tree(folder / request.place)
    return is_cached(request.pinned)

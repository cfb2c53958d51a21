"""Bringing an image's missing layers into the cache, and making its file system from them."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from trainshed.core.reporter import Reporter
from trainshed.core.text import counted, one_line, size_text, some_of
from trainshed.images.digests import short_digest
from trainshed.images.errors import ImageError
from trainshed.images.file_tree import FileTree
from trainshed.images.layer_unpacker import read_entries, unpack_layer
from trainshed.images.limits import Budget
from trainshed.images.manifests import Description, Layer
from trainshed.images.pull_progress import PullProgress
from trainshed.images.root_writer import RootWriter
from trainshed.images.slots import LAYERS, ROOT, ImageRecord, LayerRecord, Slot, area
from trainshed.images.source import Source
from trainshed.storage.transfers.meter import Meter
from trainshed.system.files import remove_tree

_LAYERS_AT_ONCE = 3
_DOWNLOADS = "downloads"


class _CancelledError(Exception):
    """Ends the work on a layer, once another has failed or the user has interrupted."""


class Pull:
    """The pull of one image. The caller holds the image's slot, and has the turn to fill it."""

    def __init__(self, source: Source, name: str, reporter: Reporter) -> None:
        self._source = source
        self._name = name
        self._reporter = reporter
        self._budget = Budget()
        self._is_cancelled = threading.Event()

    def run(self, digest: str, slot: Slot) -> ImageRecord:
        """Fill the slot with the image that has this digest."""
        description = self._source.describe(digest)
        layers = {layer.diff_id: layer for layer in description.layers}  # an image may list one twice
        Budget().spend(sum(layer.size for layer in layers.values()))  # which limits what is downloaded
        with ExitStack() as holds:
            for diff_id in layers:
                holds.callback(os.close, Slot.of_layer(diff_id).hold())
            records = self._get_layers(list(layers.values()))
            with Meter(f"Putting together {one_line(self._name)}", 0, self._reporter):
                writer = self._write_root(description, slot)
            has_owners = writer.has_owners and all(record.has_owners for record in records)
            diff_ids = [layer.diff_id for layer in description.layers]
            record = ImageRecord(self._name, description.settings, diff_ids, has_owners, writer.size)
            slot.finish(record)  # from now on, this keeps the layers from `gc`
        devices = [path for path in writer.devices if not path.startswith("/dev/")]  # /dev is the machine's anyway
        if devices:
            self._reporter.warn(one_line(f"The devices in {self._name} are left out: {some_of(sorted(devices))}."))
        return record

    def _get_layers(self, layers: list[Layer]) -> list[LayerRecord]:
        missing = [layer for layer in layers if not Slot.of_layer(layer.diff_id).record(LayerRecord)]
        if missing:
            share = f"{len(missing)} of {counted(len(layers), 'layer')}"
            size = size_text(sum(layer.size for layer in missing))
            self._reporter.say(f"Pulling {one_line(self._name)}: {share}, {size}")
        with PullProgress(self._name, missing, self._reporter) as progress:
            return self._side_by_side(partial(self._get_layer, progress=progress), layers)

    def _side_by_side(self, get: Callable[[Layer], LayerRecord], layers: list[Layer]) -> list[LayerRecord]:
        """Get several layers at a time, and raise the first error.

        A `ThreadPoolExecutor` would make Ctrl-C wait until a stalled download has timed out.
        """
        waiting = iter(layers)
        records = []
        errors = []

        def work() -> None:
            try:
                for layer in waiting:
                    records.append(get(layer))
            except Exception as error:
                errors.append(error)
                self._is_cancelled.set()

        threads = [threading.Thread(target=work, daemon=True) for _ in range(_LAYERS_AT_ONCE)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            self._is_cancelled.set()
        if errors:
            raise errors[0]
        return records

    def _get_layer(self, layer: Layer, progress: PullProgress) -> LayerRecord:
        self._check_cancelled()
        slot = Slot.of_layer(layer.diff_id)
        with slot.turn_to_fill(self._check_cancelled):
            record = slot.record(LayerRecord)
            if record:
                self._budget.spend(record.size, record.entry_count)
                progress.has_fetched(layer)
                return record
            try:
                return self._fill(slot, layer, progress)
            except ImageError as error:
                raise ImageError(f"in the layer {short_digest(layer.diff_id)}, {error}") from None

    def _fill(self, slot: Slot, layer: Layer, progress: PullProgress) -> LayerRecord:
        downloads = slot.folder / _DOWNLOADS
        with self._source.open_layer(layer, downloads, partial(self._count, progress.fetching)) as file:
            progress.has_fetched(layer)
            on_bytes = partial(self._count, progress.unpacking)
            record = unpack_layer(file, layer.diff_id, slot.folder, self._budget, on_bytes)
        remove_tree(downloads)
        slot.finish(record)
        return record

    def _count(self, meter: Meter, size: int) -> None:
        self._check_cancelled()
        meter.add(size)

    def _check_cancelled(self) -> None:
        if self._is_cancelled.is_set():
            raise _CancelledError

    def _write_root(self, description: Description, slot: Slot) -> RootWriter:
        tree = FileTree(self._budget)
        for layer in description.layers:
            tree.apply(read_entries(Slot.of_layer(layer.diff_id).folder))
        remove_tree(slot.folder)  # of a process that was killed
        writer = RootWriter(area() / LAYERS, self._budget)
        try:
            writer.write(tree, slot.folder / ROOT)
        except BaseException:
            remove_tree(slot.folder)
            raise
        return writer

"""Images in a file that `docker save` has written, compressed or not."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from io import BufferedReader
from pathlib import Path

from trainshed.core.reporter import Reporter
from trainshed.core.text import one_line
from trainshed.images.errors import ImageError
from trainshed.images.layer_stream import DAMAGE, decompressed, position_counter
from trainshed.images.manifests import Description, Layer
from trainshed.images.reference import FileReference
from trainshed.images.saved_images import SavedImages, spooled
from trainshed.storage.transfers.meter import Meter
from trainshed.system.files import require_regular_file


class DockerArchive:
    """The source for `docker-archive:FILE[:NAME:TAG]`."""

    def __init__(self, reference: FileReference, reporter: Reporter) -> None:
        self._path = Path(reference.path)
        self._tag = reference.tag
        self._reporter = reporter
        self._files = ExitStack()

    def current_digest(self) -> str:
        return self._saved.choose(self._tag)

    def describe(self, digest: str) -> Description:
        return self._saved.describe(digest)

    def open_layer(
        self, layer: Layer, downloads: Path, on_bytes: Callable[[int], None]
    ) -> AbstractContextManager[BufferedReader]:
        return self._saved.open_layer(layer)

    def close(self) -> None:
        self._files.close()

    @cached_property
    def _saved(self) -> SavedImages:
        if not self._path.exists():
            raise ImageError("there is no such file on this machine")
        if self._path.is_dir():
            raise ImageError("that is a folder. For one in OCI's layout, write oci:FOLDER")
        size = require_regular_file(self._path).st_size
        file = self._files.enter_context(self._path.open("rb"))
        stream = decompressed(file)
        if stream is file:
            return SavedImages(file)
        # Its members come in no useful order, so it is decompressed once rather than once for each.
        with Meter(f"Decompressing {one_line(self._path.name)}", size, self._reporter) as meter:
            try:
                plain = spooled(stream, position_counter(file, meter.add))
            except DAMAGE as error:
                raise ImageError(f"it is not a whole archive: {error}") from None
        return SavedImages(self._files.enter_context(plain))

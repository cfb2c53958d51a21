"""Images in a folder with OCI's layout, as skopeo, buildah, umoci and `docker buildx` write it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from trainshed.core.text import some_of
from trainshed.images import manifests
from trainshed.images.digests import verify_file
from trainshed.images.errors import ImageError
from trainshed.images.manifests import MAX_DOCUMENT_BYTES, Description, Descriptor, Layer, Manifest
from trainshed.images.reference import FileReference
from trainshed.system.files import require_regular_file

INDEX = "index.json"
_NAME_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")


class OciFolder:
    """The source for `oci:FOLDER[:TAG]`."""

    def __init__(self, reference: FileReference) -> None:
        self._folder = Path(reference.path)
        self._tag = reference.tag

    def current_digest(self) -> str:
        self._check_layout()
        return choose_in_index(self._read(INDEX), self._tag)

    def describe(self, digest: str) -> Description:
        self._check_layout()
        if not (self._folder / blob_path(digest)).exists():
            raise ImageError(f"the folder does not hold {digest}")
        return manifests.describe(digest, self._read_blob, self._read_blob)

    @contextmanager
    def open_layer(self, layer: Layer, downloads: Path, on_bytes: Callable[[int], None]) -> Iterator[BufferedReader]:
        with self._open(blob_path(layer.location)) as file:
            verify_file(file, layer.location)
            on_bytes(layer.size)
            yield file

    def close(self) -> None:
        pass

    def _check_layout(self) -> None:
        if not self._folder.exists():
            raise ImageError("there is no such folder on this machine")
        if not self._folder.is_dir():
            raise ImageError("that is a file. For an archive, write docker-archive:FILE")
        if not (self._folder / INDEX).exists():
            raise ImageError(f"the folder has no {INDEX}, so it is not in OCI's layout")

    def _read_blob(self, digest: str) -> bytes:
        return self._read(blob_path(digest))

    def _read(self, name: str) -> bytes:
        with self._open(name) as file:
            return file.read(MAX_DOCUMENT_BYTES + 1)

    def _open(self, name: str) -> BufferedReader:
        require_regular_file(self._folder / name)
        return (self._folder / name).open("rb")


def blob_path(digest: str) -> str:
    """Where OCI's layout keeps the content with this digest."""
    return "blobs/" + digest.replace(":", "/")


def choose_in_index(index: bytes, tag: str) -> str:
    """The digest of the image with this tag in a layout's index. With no tag, there must be only one."""
    listed = manifests.decode(index, Manifest, INDEX).manifests or []
    tags = some_of(sorted({name for entry in listed for name in _names(entry)})) or "none"
    if tag:
        listed = [entry for entry in listed if tag in _names(entry)]
        if not listed:
            raise ImageError(f'it holds no image with the tag "{tag}". Its tags: {tags}')
    is_one_image = len({entry.digest for entry in listed}) <= 1
    differ_by_platform = (
        all(entry.platform for entry in listed) and len({tuple(_names(entry)) for entry in listed}) == 1
    )
    if not (is_one_image or differ_by_platform):
        raise ImageError(f'it holds several images, so add ":TAG" or "@DIGEST" to choose one. Its tags: {tags}')
    return manifests.for_this_machine(listed).digest


def _names(entry: Descriptor) -> list[str]:
    annotations = entry.annotations or {}
    return [annotations[key] for key in _NAME_ANNOTATIONS if key in annotations]

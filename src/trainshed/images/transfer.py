"""Taking a cached image to another machine, which may reach neither its source nor its credentials.

The cache keeps no layer's archive, so new ones are written. They have digests of their own, which are verified on
arrival, and the image keeps its original digest as its name.
"""

import hashlib
import os
import tarfile
from contextlib import ExitStack
from pathlib import Path

import msgspec

from trainshed.core.reporter import Reporter
from trainshed.images.cache import cached_image, explained, pull_image
from trainshed.images.digests import digest_of
from trainshed.images.entries import Entry, Type
from trainshed.images.image import Image
from trainshed.images.layer_unpacker import TAR_TYPES, read_entries
from trainshed.images.manifests import Config, Description, Descriptor, Manifest, RootFileSystem, architecture
from trainshed.images.oci_folder import INDEX, OciFolder, blob_path
from trainshed.images.reference import OCI_FOLDER, FileReference, parse_reference
from trainshed.images.slots import ImageRecord, Slot


def is_cached(pinned: str) -> bool:
    """Whether this machine has the image that `Image.pinned` names. If so, this process now holds it."""
    with explained(pinned):
        return cached_image(*_name_and_digest(pinned)) is not None


def export_image(image: Image, folder: Path) -> None:
    """Write an image that this process holds into a new folder, for `import_image`."""
    with explained(image.reference), ExitStack() as holds:
        record = Slot.of_image(image.digest).record(ImageRecord)
        assert record
        (folder / "blobs" / "sha256").mkdir(parents=True)
        layers = []
        for diff_id in record.diff_ids:
            slot = Slot.of_layer(diff_id)
            holds.callback(os.close, slot.hold())
            layers.append(_add_layer(slot.folder, folder))
        config = Config(RootFileSystem([layer.digest for layer in layers]), "linux", architecture(), record.settings)
        manifest = Manifest(config=_add_document(config, folder), layers=layers)
        (folder / INDEX).write_bytes(msgspec.json.encode(Manifest(manifests=[_add_document(manifest, folder)])))


def import_image(folder: Path, pinned: str, reporter: Reporter) -> Image:
    """Put what `export_image` has written into the cache, as the image that `pinned` names, and hold it."""
    name, digest = _name_and_digest(pinned)
    with explained(name):
        source = _Export(FileReference(OCI_FOLDER, str(folder), ""))
        return cached_image(name, digest) or pull_image(name, digest, source, reporter)


class _Export(OciFolder):
    """The folder of an export, whose one image stands for the digest that is asked for."""

    def describe(self, digest: str) -> Description:
        return super().describe(self.current_digest())


def _name_and_digest(pinned: str) -> tuple[str, str]:
    reference = parse_reference(pinned)
    assert reference.digest
    return reference.name, reference.digest


def _add_document(document: object, folder: Path) -> Descriptor:
    content = msgspec.json.encode(document)
    (folder / blob_path(digest_of(content))).write_bytes(content)
    return Descriptor(digest_of(content), len(content))


def _add_layer(layer: Path, folder: Path) -> Descriptor:
    """Write a cached layer as an archive. The same layer always gives the same bytes, so other machines share it."""
    partial = folder / "layer.partial"
    with tarfile.open(partial, "w", format=tarfile.GNU_FORMAT) as archive:
        for entry in read_entries(layer):
            _add_entry(archive, entry, layer.parent)
    with partial.open("rb") as file:
        digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    path = partial.replace(folder / blob_path(digest))
    return Descriptor(digest, path.stat().st_size)


def _add_entry(archive: tarfile.TarFile, entry: Entry, layers: Path) -> None:
    header = tarfile.TarInfo(os.fsdecode(entry.path))
    header.type = TAR_TYPES[entry.type]
    header.mode = entry.mode
    header.uid = entry.uid
    header.gid = entry.gid
    header.mtime = entry.modified_at
    if entry.type is Type.FILE:
        with (layers / os.fsdecode(entry.target)).open("rb") as content:
            header.size = os.fstat(content.fileno()).st_size
            archive.addfile(header, content)
    else:
        header.linkname = os.fsdecode(entry.target)
        archive.addfile(header)

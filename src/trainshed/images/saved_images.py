"""Reading what `docker save` writes, in its old layout and in OCI's, and other tools' archives of an OCI folder."""

import io
import os
import posixpath
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from msgspec import Struct

from trainshed.core.errors import InputError
from trainshed.core.text import some_of
from trainshed.images import manifests
from trainshed.images.digests import digest_of, verified, verify_file
from trainshed.images.errors import ImageError
from trainshed.images.layer_stream import BLOCK_BYTES, DAMAGE
from trainshed.images.limits import Budget
from trainshed.images.manifests import MAX_DOCUMENT_BYTES, Description, Layer
from trainshed.images.oci_folder import INDEX, blob_path, choose_in_index
from trainshed.images.reference import DIGEST, parse_reference
from trainshed.images.slots import area
from trainshed.storage.tar_reader import Archive
from trainshed.storage.unpacker import MAX_HOPS, shortened
from trainshed.system.ranged_file import RangedFile

_MANIFEST = "manifest.json"
_MAX_MEMBERS = 100_000
_DIGEST_IN_NAME = re.compile(r"(?:blobs/sha256/|sha256:)?([0-9a-f]{64})(?:\.json)?")


class _Listed(Struct, rename="pascal"):
    """An image in manifest.json. It names its parts by their paths in the archive."""

    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


def spooled(stream: IO[bytes], on_bytes: Callable[[int], None]) -> IO[bytes]:
    """A stream's content, in a file of the cache that has no name, and so goes however this process ends."""
    budget = Budget()
    file = tempfile.TemporaryFile(dir=area())  # noqa: SIM115
    try:
        for block in iter(lambda: stream.read(BLOCK_BYTES), b""):
            budget.spend(len(block))
            file.write(block)
            on_bytes(len(block))
        file.seek(0)
    except BaseException:
        with suppress(OSError):  # on a full disk, closing fails too
            file.close()
        raise
    return file


class SavedImages:
    """The images in a plain tar archive. Nothing of it is unpacked: its members are read where they lie."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._members = _list_members(file)
        if _MANIFEST not in self._members and INDEX not in self._members:
            raise ImageError(f"the archive has no {_MANIFEST}. It must come from `docker save`, not `docker export`")

    def choose(self, tag: str) -> str:
        """The digest of the image with this name. With none, there must be only one."""
        if _MANIFEST not in self._members:
            return choose_in_index(self._read(INDEX), tag)
        listed = self._listed()
        names = some_of([name for image in listed for name in image.repo_tags or []]) or "none"
        if tag:
            listed = [image for image in listed if _full_name(tag) in map(_full_name, image.repo_tags or [])]
        if not listed:
            raise ImageError(f'it holds no image named "{tag}". Its names: {names}')
        if len({image.config for image in listed}) > 1:
            raise ImageError(f'it holds several images, so add ":NAME:TAG" to choose one. Its names: {names}')
        return digest_of(self._config(listed[0]))

    def describe(self, digest: str) -> Description:
        """The image whose configuration, manifest or index has this digest. Docker's IDs may be any of these."""
        for image in self._listed():
            config = self._config(image)
            if digest_of(config) == digest:
                layers = [(name, self._member(name).size) for name in image.layers or []]
                return manifests.described_by(config, digest, layers)
        if blob_path(digest) not in self._members:
            raise ImageError(f"the archive does not hold {digest}")
        return manifests.describe(digest, self._read_blob, self._read_blob)

    @contextmanager
    def open_layer(self, layer: Layer) -> Iterator[io.BufferedReader]:
        has_digest = re.fullmatch(DIGEST, layer.location)
        with self._open(blob_path(layer.location) if has_digest else layer.location) as file:
            if has_digest:
                verify_file(file, layer.location)
            yield file

    def _listed(self) -> list[_Listed]:
        if _MANIFEST not in self._members:
            return []
        return manifests.decode(self._read(_MANIFEST), list[_Listed], _MANIFEST)

    def _config(self, image: _Listed) -> bytes:
        """An image's configuration, checked against the digest in its file's name."""
        content = self._read(image.config)
        named = _DIGEST_IN_NAME.fullmatch(image.config)
        return verified(content, f"sha256:{named[1]}") if named else content

    def _read_blob(self, digest: str) -> bytes:
        return self._read(blob_path(digest))

    def _read(self, name: str) -> bytes:
        with self._open(name) as file:
            return file.read(MAX_DOCUMENT_BYTES + 1)

    def _open(self, name: str) -> io.BufferedReader:
        member = self._member(name)
        descriptor = self._file.fileno()
        offset = member.offset_data

        def read_range(start: int, end: int) -> bytes:
            return os.pread(descriptor, end - start, offset + start)  # so that threads can read several members at once

        return io.BufferedReader(RangedFile(member.size, read_range))

    def _member(self, name: str) -> tarfile.TarInfo:
        """The file with this name. In the old layout, a layer that comes twice is a link to the first."""
        path = name
        for _ in range(MAX_HOPS):
            member = self._members.get(posixpath.normpath(path))
            if member is None:
                break
            if member.isfile():
                return member
            folder = posixpath.dirname(path) if member.issym() else ""
            path = posixpath.join(folder, member.linkname)
        raise ImageError(f'the archive lacks the file "{shortened(name)}"')


def _list_members(file: IO[bytes]) -> dict[str, tarfile.TarInfo]:
    members = {}
    try:
        for number, member in enumerate(Archive(file).entries()):
            if number >= _MAX_MEMBERS:
                raise ImageError(f"the archive has over {_MAX_MEMBERS:,} entries, so `docker save` did not write it")
            members[posixpath.normpath(member.name)] = member
    except DAMAGE as error:
        raise ImageError(f"it is not a whole tar archive: {error}") from None
    except InputError as error:
        raise ImageError(str(error)) from None
    return members


def _full_name(name: str) -> str:
    """A name as Docker completes it, so that "app" is "docker.io/library/app:latest"."""
    with suppress(InputError):
        return parse_reference(name).name
    return name

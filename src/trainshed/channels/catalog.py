"""A channel as a list of items, whatever its source."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from trainshed.channels import local, manifests
from trainshed.core.locations import is_s3, split_s3
from trainshed.core.spec import Channel
from trainshed.core.text import counted, some_of
from trainshed.storage.transfers.blobs import Blob, StorageError
from trainshed.system.files import decode_text, require_regular_file

if TYPE_CHECKING:
    from trainshed.storage.transfers.s3 import S3


class Item(NamedTuple):
    """What is shuffled and dealt out whole: one file, or the attributes of a line of an augmented manifest."""

    name: str  # as its source has it, which may be no safe path
    parts: tuple[Blob | bytes, ...]


def fingerprint(items: Sequence[Item]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for item in items:
        digest.update(ascii(item).encode())
    return digest.hexdigest()


def warn_of_idle_hosts(channel: str, items: Sequence[Item], hosts: list[str], warn: Callable[[str], None]) -> None:
    if idle := hosts[len(items) :]:
        warn(
            f'Channel "{channel}" has {counted(len(items), "file")} for {len(hosts)} hosts, so there is no file'
            f" for {some_of(idle)}"
        )


class Catalog:
    def __init__(self, channel: Channel, own_folder: str = "") -> None:
        self._channel = channel
        self._source = channel.source
        self._own_folder = own_folder

    @cached_property
    def s3(self) -> "S3":
        """Only this looks credentials up."""
        from trainshed.storage.transfers.s3 import S3

        return S3()

    def close(self) -> None:
        if "s3" in vars(self):
            self.s3.close()

    def check(self) -> None:
        """Raise for what can be found quickly: all that is wrong with a manifest's text, and a source with no file."""
        if self._channel.data_type != "S3Prefix":
            self._listed()
        elif next(self._under_prefix(), None) is None:
            raise self._nothing()

    def items(self, warn: Callable[[str], None]) -> list[Item]:
        """In the order of their keys, or in the manifest's."""
        if self._channel.data_type != "S3Prefix":
            return self._from_manifest()
        found = sorted(self._under_prefix(), key=lambda pair: os.fsencode(pair[0]))
        if not found:
            raise self._nothing()
        if not is_s3(self._source):
            return [Item(name, (blob,)) for name, blob in found]
        folder = self._source if self._source.endswith("/") else f"{self._source}/"
        beside = [uri for uri, _ in found if not uri.startswith(folder)]
        if 0 < len(beside) < len(found):
            warn(f"{self._source} also matches {some_of(beside, 2)}. End it with / to take only the folder")
        above = folder.rstrip("/").rpartition("/")[0] + "/"
        return [Item(uri.removeprefix(folder if uri.startswith(folder) else above), (blob,)) for uri, blob in found]

    def named_files(self) -> set[str]:
        """The paths and URIs that a manifest names."""
        return {part for entry in self._listed() for part in entry.parts if isinstance(part, str)}

    def _under_prefix(self) -> Iterator[tuple[str, Blob]]:
        if is_s3(self._source):
            blobs = self.s3.listing(self._source)
            return ((blob.location, blob) for blob in blobs if not blob.location.endswith("/"))  # a console's folders
        entries = local.entries(self._source, self._own_folder)
        return ((entry.name, Blob(entry.path)) for entry in entries if not entry.is_folder and entry.link is None)

    def _nothing(self) -> StorageError:
        if is_s3(self._source) and split_s3(self._source)[1]:
            return StorageError(f"no object's key begins with {self._source}")
        return StorageError(f"{self._source} holds no file")

    def _listed(self) -> list[manifests.Listed]:
        try:
            text = decode_text(self._read_manifest())
            if self._channel.data_type == "ManifestFile":
                listed = list(manifests.plain(text, self._source))
            else:
                listed = list(manifests.augmented(text, self._source, self._channel.attribute_names))
        except MemoryError:
            listed = None  # the error is raised below, once its traceback has let go of what was read
        if listed is None:
            raise StorageError(f"the manifest {self._source} does not fit into this process's memory")
        if not listed:
            raise StorageError(f"the manifest {self._source} lists nothing")
        return listed

    def _read_manifest(self) -> bytes:
        if is_s3(self._source):
            found = None
            with suppress(StorageError):  # reading may be allowed where listing is not
                found = next(self.s3.listing(self._source), None)
            if found and found.location == self._source:
                manifests.check_size(found.size, self._source)
            return self.s3.read_all(self._source, manifests.MAX_BYTES)
        manifests.check_size(require_regular_file(self._source).st_size, self._source)
        with open(self._source, "rb") as file:
            manifests.check_start(file.peek(), self._source)
            return file.read()

    def _from_manifest(self) -> list[Item]:
        listed = self._listed()
        named = {part for entry in listed for part in entry.parts if isinstance(part, str)}
        remote = set(filter(is_s3, named))
        blobs = self.s3.find_all(remote) if remote else {}
        blobs |= {path: Blob(os.path.realpath(path)) for path in named - remote if os.path.isfile(path)}
        for entry in listed:
            if absent := [part for part in entry.parts if isinstance(part, str) and part not in blobs]:
                others = len(named) - len(blobs) - 1
                raise StorageError(
                    f"{entry.place}: there is no file {absent[0]}" + f" (nor {others:,} more)" * bool(others)
                )
        return [Item(entry.name, tuple(blobs[p] if isinstance(p, str) else p for p in entry.parts)) for entry in listed]

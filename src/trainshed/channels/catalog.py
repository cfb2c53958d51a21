"""A channel as a list of items, whatever its source."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from trainshed.channels import local, manifests
from trainshed.core.locations import is_s3, split_s3
from trainshed.core.reporter import Reporter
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
    """A short digest of a listing, by which hosts can tell that they have seen the same one."""
    digest = hashlib.blake2b(digest_size=8)
    for item in items:
        digest.update(ascii(item).encode())
    return digest.hexdigest()


def warn_of_idle_hosts(channel: str, items: Sequence[Item], hosts: list[str], reporter: Reporter) -> None:
    """Warn if a sharded channel has fewer items than the job has hosts."""
    idle = hosts[len(items) :]
    if idle:
        reporter.warn(
            f'Channel "{channel}" has {counted(len(items), "file")} for {len(hosts)} hosts, so there is no file'
            f" for {some_of(idle)}"
        )


class Catalog:
    """Lists one channel: all under a local path or an S3 prefix, or what a manifest names.

    `own_folder` is that of the job's hosts, which is left out should the channel lie above it.
    """

    def __init__(self, channel: Channel, own_folder: str = "") -> None:
        self._channel = channel
        self._source = channel.source
        self._own_folder = own_folder

    @cached_property
    def s3(self) -> "S3":
        """The client of S3. It is made at first use, so that a local channel needs no boto3 and no credentials."""
        from trainshed.storage.transfers.s3 import S3

        return S3()

    def close(self) -> None:
        """Close the client of S3, if one was made."""
        if "s3" in vars(self):
            self.s3.close()

    def check(self) -> None:
        """Raise for what can be found quickly: all that is wrong with a manifest's text, and a source with no file."""
        if self._channel.data_type != "S3Prefix":
            self._manifest_entries()
        elif next(self._under_prefix(), None) is None:
            raise self._empty_source_error()

    def items(self, reporter: Reporter) -> list[Item]:
        """The channel's items, in the order of their keys, or in the manifest's."""
        if self._channel.data_type != "S3Prefix":
            return self._from_manifest()
        found = sorted(self._under_prefix(), key=lambda pair: os.fsencode(pair[0]))
        if not found:
            raise self._empty_source_error()
        if is_s3(self._source):
            return self._named_below_prefix([blob for _, blob in found], reporter)
        return [Item(name, (blob,)) for name, blob in found]

    def named_files(self) -> set[str]:
        """The paths and URIs that a manifest names."""
        return _locations(self._manifest_entries())

    def _under_prefix(self) -> Iterator[tuple[str, Blob]]:
        """Each file of the source, with its URI, or with its name below a local source."""
        if is_s3(self._source):
            for blob in self.s3.listing(self._source):
                if not blob.location.endswith("/"):  # a console's folder
                    yield blob.location, blob
        else:
            for entry in local.entries(self._source, self._own_folder):
                if not entry.is_folder and entry.link is None:
                    yield entry.name, Blob(entry.path)

    def _named_below_prefix(self, blobs: list[Blob], reporter: Reporter) -> list[Item]:
        """Name objects as files of the channel. The prefix `train` matches `train/a`, and `train.csv` beside it."""
        folder = self._source if self._source.endswith("/") else f"{self._source}/"
        beside = [blob.location for blob in blobs if not blob.location.startswith(folder)]
        if 0 < len(beside) < len(blobs):
            reporter.warn(f"{self._source} also matches {some_of(beside, 2)}. End it with / to take only the folder")
        parent = folder.rstrip("/").rpartition("/")[0] + "/"
        items = []
        for blob in blobs:
            base = folder if blob.location.startswith(folder) else parent
            items.append(Item(blob.location.removeprefix(base), (blob,)))
        return items

    def _empty_source_error(self) -> StorageError:
        if is_s3(self._source) and split_s3(self._source)[1]:
            return StorageError(f"no object's key begins with {self._source}")
        return StorageError(f"{self._source} holds no file")

    def _manifest_entries(self) -> list[manifests.Listed]:
        """What the manifest says, with no look at the files that it names."""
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
        """The manifest's bytes. One that is too large is refused before it is read, where its size can be known."""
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
        """The manifest's items, with every file that it names found. Raises for the first that is missing."""
        entries = self._manifest_entries()
        named = _locations(entries)
        remote = {location for location in named if is_s3(location)}
        blobs = self.s3.find_all(remote) if remote else {}
        blobs |= {path: Blob(os.path.realpath(path)) for path in named - remote if os.path.isfile(path)}

        items = []
        for entry in entries:
            absent = [part for part in entry.parts if isinstance(part, str) and part not in blobs]
            if absent:
                other_absent = len(named) - len(blobs) - 1
                more = f" (nor {other_absent:,} more)" if other_absent else ""
                raise StorageError(f"{entry.place}: there is no file {absent[0]}{more}")
            parts = tuple(blobs[part] if isinstance(part, str) else part for part in entry.parts)
            items.append(Item(entry.name, parts))
        return items


def _locations(entries: list[manifests.Listed]) -> set[str]:
    return {part for entry in entries for part in entry.parts if isinstance(part, str)}

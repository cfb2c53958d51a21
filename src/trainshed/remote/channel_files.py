"""A local channel, listed once, and what each remote host needs of it."""

import os
import stat
from collections.abc import Sequence
from contextlib import closing

from msgspec.structs import replace

from trainshed.channels import local
from trainshed.channels.catalog import Catalog, Item, warn_of_idle_hosts
from trainshed.core.reporter import Reporter
from trainshed.core.sharding import share
from trainshed.core.spec import Channel
from trainshed.remote.transfers import FileEntry
from trainshed.storage.transfers.blobs import Blob
from trainshed.system.trees import Entry

_NAME_LENGTH = 48  # in characters, of up to four bytes each


class HostChannel:
    """One host's part of a channel, and the files to send. `items` is None for a whole folder, which has no listing."""

    def __init__(self, channel: Channel, entries: list[FileEntry], items: Sequence[Item] | None) -> None:
        self.channel = channel
        self.entries = entries
        self.items = items

    def moved_to(self, folder: str) -> "HostChannel":
        """The same, once the files have been copied into `folder` on the host."""
        if self.items is None:
            return HostChannel(replace(self.channel, source=folder), self.entries, None)
        moved: dict[Blob | bytes, Blob] = {Blob(entry.origin): Blob(f"{folder}/{entry.name}") for entry in self.entries}
        items = [Item(name, tuple(moved.get(part, part) for part in parts)) for name, parts in self.items]
        return HostChannel(self.channel, self.entries, items)


def for_hosts(name: str, channel: Channel, hosts: list[str], own_folder: str, reporter: Reporter) -> list[HostChannel]:
    """Each host's part of a channel. `own_folder` is the job's own, which is left out if the source holds it."""
    if channel.is_plain_folder:
        entries = [_file_entry(entry) for entry in local.entries(channel.source, own_folder)]
        return [HostChannel(channel, entries, None)] * len(hosts)
    with closing(Catalog(channel, own_folder)) as catalog:
        items = catalog.items(reporter)
    if channel.sharded:
        warn_of_idle_hosts(name, items, hosts, reporter)
    is_dealt_each_epoch = channel.mode == "Pipe" and channel.shuffle_seed is not None
    if not channel.sharded or is_dealt_each_epoch:
        return [_listed(channel, items)] * len(hosts)
    shares = (share(items, channel, host=index, hosts=len(hosts)) for index in range(len(hosts)))
    return [_listed(replace(channel, sharded=False), own) for own in shares]


def _file_entry(entry: Entry) -> FileEntry:
    if entry.link is not None:
        return FileEntry(entry.name, stat.S_IFLNK, entry.link)
    return FileEntry.of(entry.name, entry.path, os.stat(entry.path))


def _listed(channel: Channel, items: Sequence[Item]) -> HostChannel:
    """The part that holds these items. A manifest's files may lie anywhere, so they travel under numbers."""
    blobs = dict.fromkeys(part for item in items for part in item.parts if isinstance(part, Blob))
    paths = [blob.location for blob in blobs if not blob.is_remote]
    entries = []
    for number, path in enumerate(paths):
        name = f"{number}-{os.path.basename(path)[-_NAME_LENGTH:]}"
        entries.append(FileEntry.of(name, path, os.stat(path)))
    return HostChannel(channel, entries, items)

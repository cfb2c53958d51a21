"""A local channel, listed once, and what each remote host needs of it."""

import os
import stat
from collections.abc import Callable, Sequence
from contextlib import closing

from msgspec.structs import replace

from trainshed.channels import local
from trainshed.channels.catalog import Catalog, Item, warn_of_idle_hosts
from trainshed.parts.storage.blobs import Blob
from trainshed.parts.trees import Entry
from trainshed.remote.parcels import Parcel
from trainshed.vocabulary.sharding import share
from trainshed.vocabulary.spec import Channel

_NAME_LENGTH = 48  # in characters, of up to four bytes each


class Load:
    """One host's part. `items` is None for a whole folder, which needs no listing."""

    def __init__(self, channel: Channel, parcels: list[Parcel], items: Sequence[Item] | None) -> None:
        self.channel = channel
        self.parcels = parcels
        self.items = items

    def moved_to(self, folder: str) -> "Load":
        if self.items is None:
            return Load(replace(self.channel, source=folder), self.parcels, None)
        moved: dict[Blob | bytes, Blob] = {Blob(p.origin): Blob(f"{folder}/{p.name}") for p in self.parcels}
        items = [Item(name, tuple(moved.get(part, part) for part in parts)) for name, parts in self.items]
        return Load(self.channel, self.parcels, items)


def loads(name: str, channel: Channel, hosts: list[str], own_folder: str, warn: Callable[[str], None]) -> list[Load]:
    if channel.is_plain_folder:
        return [Load(channel, list(map(_parcel, local.entries(channel.source, own_folder))), None)] * len(hosts)
    with closing(Catalog(channel, own_folder)) as catalog:
        items = catalog.items(warn)
    if channel.sharded:
        warn_of_idle_hosts(name, items, hosts, warn)
    is_dealt_each_epoch = channel.mode == "Pipe" and channel.shuffle_seed is not None
    if not channel.sharded or is_dealt_each_epoch:
        return [_listed(channel, items)] * len(hosts)
    shares = (share(items, channel, host=index, hosts=len(hosts)) for index in range(len(hosts)))
    return [_listed(replace(channel, sharded=False), own) for own in shares]


def _parcel(entry: Entry) -> Parcel:
    if entry.link is not None:
        return Parcel(entry.name, stat.S_IFLNK, entry.link)
    return Parcel.of(entry.name, entry.path, os.stat(entry.path))


def _listed(channel: Channel, items: Sequence[Item]) -> Load:
    """A manifest's files may lie anywhere, so they travel under numbers."""
    blobs = dict.fromkeys(part for item in items for part in item.parts if isinstance(part, Blob))
    paths = [blob.location for blob in blobs if not blob.is_remote]
    names = (f"{number}-{os.path.basename(path)[-_NAME_LENGTH:]}" for number, path in enumerate(paths))
    return Load(channel, [Parcel.of(name, path, os.stat(path)) for name, path in zip(names, paths, strict=True)], items)

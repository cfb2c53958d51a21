"""Turning the objects and the index of an S3 place back into a folder."""

import os
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from trainshed.core.reporter import Reporter
from trainshed.storage.checkpoints.places import layout, trees
from trainshed.storage.checkpoints.places.s3_index import Leaf, is_path
from trainshed.storage.transfers.blobs import Blob, Part
from trainshed.storage.transfers.downloads import fetch_parts
from trainshed.storage.transfers.meter import Meter
from trainshed.storage.transfers.s3 import S3

_PLAIN_FILE = stat.S_IFREG | 0o644


def list_leaves(
    s3: S3, prefix: str, indexed: Mapping[str, Leaf], key_of: Callable[[str], str], reporter: Reporter
) -> dict[str, Leaf]:
    """List all that the place holds, by name. The index's facts are used for the objects that have not changed."""
    names = {key_of(name): name for name, leaf in indexed.items() if leaf.is_file}
    leaves = {}
    for blob, written_at in s3.dated_listing(prefix):
        key = blob.location.removeprefix(prefix)
        name = names.get(key, key)
        if not is_path(name):
            if not blob.location.endswith("/"):
                reporter.warn(f"{blob.location} cannot be a path in /opt/ml/checkpoints, and is left out")
        elif name in indexed and (indexed[name].etag, indexed[name].size) == (blob.etag, blob.size):
            leaves[name] = indexed[name]
        elif layout.is_content(name):
            leaves[name] = _unindexed_leaf(blob, written_at)
    folders = {parent for name in leaves for parent in layout.parents_of(name)}
    # Some programs mark a folder by an empty object of its name.
    leaves = {name: leaf for name, leaf in leaves.items() if leaf.size or name not in folders}
    for name, leaf in indexed.items():
        is_free = name not in leaves and name not in folders and leaves.keys().isdisjoint(layout.parents_of(name))
        if not leaf.is_file and is_path(name) and layout.is_content(name) and is_free:
            leaves[name] = leaf
    return leaves


def _unindexed_leaf(blob: Blob, written_at: str) -> Leaf:
    """The leaf for an object that the index does not know.

    It gets the time of its upload, since scripts often load the newest file.
    """
    leaf = Leaf(_PLAIN_FILE, size=blob.size, etag=blob.etag)
    with suppress(ValueError):
        return replace(leaf, modified_ns=int(datetime.fromisoformat(written_at).timestamp() * 1e9))
    return leaf


def download(
    s3: S3, leaves: Mapping[str, Leaf], uri_of: Callable[[str], str], folder: Path, reporter: Reporter
) -> None:
    """Make these leaves in a folder. Links come last, so that nothing is written through one."""
    files = {name: leaf for name, leaf in leaves.items() if leaf.is_file}
    parts = []
    for name, leaf in files.items():
        trees.make_parents(folder, name)
        with (folder / name).open("xb") as file:
            file.truncate(leaf.size)
        blob = Blob(uri_of(name), leaf.size, leaf.etag)
        ranges = [(0, leaf.size)] if leaf.data is None else leaf.data
        parts += [(str(folder / name), Part(blob, start, end)) for start, end in ranges]
    with Meter("Downloading the checkpoints", sum(part.end - part.start for _, part in parts), reporter) as meter:
        fetch_parts(s3, parts, meter.add)
    for name, leaf in files.items():
        os.chmod(folder / name, (leaf.mode & 0o777) | stat.S_IRUSR | stat.S_IWUSR)
        if leaf.modified_ns:
            os.utime(folder / name, ns=(leaf.modified_ns, leaf.modified_ns))
    for name, leaf in leaves.items():
        if not leaf.is_file:
            trees.make_parents(folder, name)
            if stat.S_ISLNK(leaf.mode):
                (folder / name).symlink_to(leaf.link)
            else:
                trees.make_folder(folder / name)

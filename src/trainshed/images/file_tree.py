"""Applying layers to a tree in memory. Nothing here touches a disk, so no link or whiteout can reach outside it."""

import os
from collections.abc import Iterable, Iterator

from trainshed.images.entries import Entry, Type
from trainshed.images.errors import ImageError
from trainshed.images.limits import FOLDER_BYTES, Budget
from trainshed.storage.unpacker import MAX_HOPS, MAX_PATH_BYTES, shortened

_WHITEOUT = b".wh."  # before a name, removes what lower layers have under it
_OPAQUE = b".wh..wh..opq"  # removes all that lower layers have in its folder
_AUFS_METADATA = b".wh..wh."  # starts the names of other files and folders, which Docker passes over
_IMPLIED_FOLDER = Entry(b"", Type.FOLDER)
_MAX_STEPS = 100_000_000
_MAX_NAME_BYTES = 255
_MAX_TEXT_BYTES = 1 << 30  # of all paths and links, which are kept in memory


class _Node:
    """A file, a folder or a link in the tree."""

    __slots__ = ("children", "cleared_by", "entry", "layer", "path_bytes")

    def __init__(self, entry: Entry, layer: int, path_bytes: int) -> None:
        self.entry = entry
        self.layer = layer  # the last that wrote it, or anything below it
        self.path_bytes = path_bytes
        self.children: dict[bytes, _Node] = {}
        self.cleared_by = 0  # the last layer that removed the lower layers' entries from it


class FileTree:
    """An image's file system, as the layers that have been applied so far leave it."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._root = _Node(_IMPLIED_FOLDER, 0, 0)
        self._layer = 0
        self._steps = 0
        self._text_bytes = 0

    def apply(self, entries: Iterable[Entry]) -> None:
        """Apply the next layer. Raises `ImageError` for an entry that cannot be placed."""
        self._layer += 1
        for entry in entries:
            try:
                self._apply(entry)
            except ImageError as error:
                raise ImageError(f'at "{shortened(os.fsdecode(entry.path))}", {error}') from None

    def walk(self) -> Iterator[tuple[bytes, Entry]]:
        """Yield each path with its entry, parents first. No path leads through a link."""
        pending = [(b".", self._root)]
        while pending:
            path, node = pending.pop()
            yield path, node.entry
            prefix = b"" if node is self._root else path + b"/"
            pending += [(prefix + name, child) for name, child in node.children.items()]

    def _apply(self, entry: Entry) -> None:
        folder, _, name = entry.path.rpartition(b"/")
        if name == b".":
            if entry.type is not Type.FOLDER:
                raise ImageError("the root is not a folder")
            self._root.entry = entry
        elif name == _OPAQUE:
            self._clear(self._make_folder(folder))
        elif entry.path.startswith(_AUFS_METADATA):
            return
        elif name.startswith(_WHITEOUT):
            self._white_out(folder, name.removeprefix(_WHITEOUT))
        elif entry.type is Type.HARD_LINK:
            self._put(self._make_folder(folder), name, self._linked(entry.target))
        else:
            self._put(self._make_folder(folder), name, entry)

    def _put(self, parent: _Node, name: bytes, entry: Entry) -> _Node:
        """Replace what has this name, except that a folder keeps its content if it stays a folder."""
        path_bytes = parent.path_bytes + len(name) + 1
        self._text_bytes += max(path_bytes, len(entry.path)) + len(entry.target)
        if self._text_bytes > _MAX_TEXT_BYTES:
            raise ImageError(f"its paths and links take over {_MAX_TEXT_BYTES >> 20:,} MiB")
        node = parent.children.get(name)
        if node and node.entry.type is Type.FOLDER and entry.type is Type.FOLDER:
            node.entry = entry
            node.layer = self._layer
            return node
        if path_bytes > MAX_PATH_BYTES or len(name) > _MAX_NAME_BYTES:
            raise ImageError("the path or a name in it is too long")
        if entry.type is Type.FOLDER:
            self._budget.spend(FOLDER_BYTES)
        parent.children[name] = _Node(entry, self._layer, path_bytes)
        return parent.children[name]

    def _linked(self, target: bytes) -> Entry:
        """The entry that a hard link names, which may come from a lower layer."""
        folder, _, name = target.rpartition(b"/")
        trail = self._follow(folder, make=False)
        node = trail[-1].children.get(name) if trail else None
        if node is None or node.entry.type is Type.FOLDER:
            raise ImageError(f'a hard link names "{shortened(os.fsdecode(target))}", which is not a file')
        return node.entry

    def _white_out(self, folder: bytes, name: bytes) -> None:
        trail = self._follow(folder, make=False)
        node = trail[-1].children.get(name) if trail else None
        if node is None:
            return
        if node.layer < self._layer:
            del trail[-1].children[name]
        else:
            self._clear(node)

    def _clear(self, folder: _Node) -> None:
        """Remove all below a folder that the present layer has not written."""
        pending = [folder]
        while pending:
            node = pending.pop()
            if node.cleared_by != self._layer:
                node.cleared_by = self._layer
                node.children = {name: child for name, child in node.children.items() if child.layer == self._layer}
                pending += node.children.values()

    def _make_folder(self, path: bytes) -> _Node:
        """The folder at this path, for the present layer to write in."""
        trail = self._follow(path, make=True)
        for node in trail:
            node.layer = self._layer
        return trail[-1]

    def _follow(self, path: bytes, *, make: bool) -> list[_Node]:
        """The folders from the root to `path`, with links followed as they would be inside the image.

        With `make`, missing folders are made. Without it, the list is empty unless the path leads to a folder.
        """
        trail = [self._root]
        ahead = path.split(b"/")[::-1]  # the steps still to take, with the next one last
        hops = 0
        while ahead:
            step = ahead.pop()
            self._count_step()
            if step == b".." and len(trail) > 1:
                trail.pop()
            if step in (b"", b".", b".."):
                continue
            node = trail[-1].children.get(step)
            if node is None and make:
                self._budget.spend(0, entries=1)
                node = self._put(trail[-1], step, _IMPLIED_FOLDER)
            if node and node.entry.type is Type.FOLDER:
                trail.append(node)
            elif node and node.entry.type is Type.SYMBOLIC_LINK and hops < MAX_HOPS:
                hops += 1
                ahead += reversed(node.entry.target.split(b"/"))
                if node.entry.target.startswith(b"/"):
                    trail = [self._root]
            elif make:
                raise ImageError("the path leads through a file, or through a loop of links")
            else:
                return []
        return trail

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise ImageError(f"following its paths takes over {_MAX_STEPS:,} steps")

"""A fixed, read-only tree of files, served through Linux's FUSE protocol.

It speaks to /dev/fuse itself. The bindings all need libfuse from the system, and that wants a setuid helper, whereas a
host may mount in its own namespace.
"""

import errno
import os
import stat
import struct
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from trainshed.system import linux

Read = Callable[[str, int, int], bytes]  # (path, offset, size). Whatever it raises is an I/O error to the reader

_LOOKUP, _FORGET, _GETATTR, _OPEN, _READ, _STATFS, _RELEASE = 1, 2, 3, 14, 15, 17, 18
_INIT, _OPENDIR, _READDIR, _RELEASEDIR, _INTERRUPT, _BATCH_FORGET = 26, 27, 28, 29, 36, 42
_ASYNC_READ, _PARALLEL_DIROPS, _MAX_PAGES = 1 << 0, 1 << 18, 1 << 22
_KEEP_CACHE = 1 << 1

_REQUEST = struct.Struct("<IIQQ16x")  # length, operation, number, node
_RANGE = struct.Struct("<8xQI")
_FOREVER_S = 1 << 30
_ROOT = 1
_READERS = 16


class _Node:
    __slots__ = ("children", "names", "path", "size")

    def __init__(self, path: str, size: int | None) -> None:
        self.path = path
        self.size = size
        self.children: dict[bytes, int] | None = {} if size is None else None
        self.names: list[bytes] | None = None  # the children in order, once the folder has been listed


def mount(sizes: Mapping[str, int], read: Read, target: str) -> None:
    """Show files of these paths and sizes at `target`, for as long as this process lives. Raises OSError."""
    device = os.open("/dev/fuse", os.O_RDWR)
    try:
        options = f"fd={device},rootmode=40000,user_id={os.geteuid()},group_id={os.getegid()},allow_other"
        linux.mount("trainshed", target, "fuse", linux.MS_RDONLY | linux.MS_NOSUID | linux.MS_NODEV, options)
    except OSError:
        os.close(device)
        raise
    threading.Thread(target=_Server(device, sizes, read).serve, daemon=True).start()


class _Server:
    def __init__(self, device: int, sizes: Mapping[str, int], read: Read) -> None:
        self._device = device
        self._read = read
        self._time = int(time.time())
        self._owner = os.geteuid(), os.getegid()
        self._nodes = [_Node("", None), _Node("", None)]  # by number, and those start at 1
        for path, size in sizes.items():
            self._add(path, size)

    def serve(self) -> None:
        readers = ThreadPoolExecutor(_READERS)
        while True:
            try:
                request = os.read(self._device, 1 << 16)
            except FileNotFoundError:  # its sender was interrupted
                continue
            except OSError:  # unmounted
                return
            _, operation, number, node = _REQUEST.unpack_from(request)
            body = request[_REQUEST.size :]
            if operation == _READ:
                readers.submit(self._answer_read, number, self._nodes[node], *_RANGE.unpack_from(body))
            elif operation not in (_FORGET, _BATCH_FORGET, _INTERRUPT):
                self._reply(number, self._answer(operation, node, body))

    def _add(self, path: str, size: int) -> None:
        *folders, name = os.fsencode(path).split(b"/")
        children = self._nodes[_ROOT].children
        for folder in folders:
            assert children is not None
            if folder not in children:
                children[folder] = len(self._nodes)
                self._nodes.append(_Node("", None))
            children = self._nodes[children[folder]].children
        assert children is not None
        children[name] = len(self._nodes)
        self._nodes.append(_Node(path, size))

    def _answer(self, operation: int, node: int, body: bytes) -> bytes | int:
        """The reply's body, or an error's number."""
        if operation == _LOOKUP:
            child = (self._nodes[node].children or {}).get(body.rstrip(b"\0"))
            if child is None:
                return errno.ENOENT
            return struct.pack("<4Q8x", child, 0, _FOREVER_S, _FOREVER_S) + self._attributes(child)
        if operation == _GETATTR:
            return struct.pack("<Q8x", _FOREVER_S) + self._attributes(node)
        if operation in (_OPEN, _OPENDIR):
            return struct.pack("<8xI4x", _KEEP_CACHE)
        if operation == _READDIR:
            return self._listing(self._nodes[node], *_RANGE.unpack_from(body))
        if operation == _STATFS:
            return struct.pack("<24xQ8x3I28x", len(self._nodes), 4096, 255, 4096)
        if operation == _INIT:
            _, minor, read_ahead, offered = struct.unpack_from("<4I", body)
            flags = offered & (_ASYNC_READ | _PARALLEL_DIROPS | _MAX_PAGES)
            return struct.pack("<4I2H2IH34x", 7, min(minor, 31), read_ahead, flags, 64, 48, 4096, 1, 256)
        return b"" if operation in (_RELEASE, _RELEASEDIR) else errno.ENOSYS

    def _answer_read(self, number: int, node: _Node, offset: int, size: int) -> None:
        try:
            data: bytes | int = self._read(node.path, offset, max(0, min(size, (node.size or 0) - offset)))
        except Exception:
            data = errno.EIO
        self._reply(number, data)

    def _attributes(self, number: int) -> bytes:
        size = self._nodes[number].size
        mode = stat.S_IFDIR | 0o555 if size is None else stat.S_IFREG | 0o444
        sizes = size or 0, -(-(size or 0) // 512)
        return struct.pack("<6Q12x4I4xI4x", number, *sizes, *[self._time] * 3, mode, 1, *self._owner, 1 << 17)

    def _listing(self, folder: _Node, offset: int, size: int) -> bytes:
        children = folder.children or {}
        folder.names = folder.names or sorted(children)
        entries = bytearray()
        for index in range(offset, len(folder.names)):
            name = folder.names[index]
            kind = stat.S_IFDIR if self._nodes[children[name]].size is None else stat.S_IFREG
            entry = struct.pack("<2Q2I", children[name], index + 1, len(name), kind >> 12) + name
            entry += bytes(-len(entry) % 8)
            if len(entries) + len(entry) > size:
                break
            entries += entry
        return bytes(entries)

    def _reply(self, number: int, answer: bytes | int) -> None:
        error, body = (answer, b"") if isinstance(answer, int) else (0, answer)
        with suppress(OSError):  # nobody waits for it any more
            os.writev(self._device, [struct.pack("<IiQ", 16 + len(body), -error, number), body])

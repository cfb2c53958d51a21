"""A fixed, read-only tree of files, served through Linux's FUSE protocol.

It speaks to /dev/fuse itself. The bindings all need libfuse from the system, and that wants a setuid helper, whereas a
host may mount in its own namespace.
"""

import errno
import math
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

# The numbers and layouts are those of <linux/fuse.h>.
_MAJOR_VERSION = 7
_MINOR_VERSION = 31

# Operations
_LOOKUP = 1
_FORGET = 2
_GETATTR = 3
_OPEN = 14
_READ = 15
_STATFS = 17
_RELEASE = 18
_INIT = 26
_OPENDIR = 27
_READDIR = 28
_RELEASEDIR = 29
_INTERRUPT = 36
_BATCH_FORGET = 42
_UNANSWERED = (_FORGET, _BATCH_FORGET, _INTERRUPT)

# Flags of INIT, and of an open file
_ASYNC_READ = 1 << 0
_PARALLEL_DIROPS = 1 << 18
_MAX_PAGES = 1 << 22
_KEEP_CACHE = 1 << 1

# Messages. The fields that are not named here are skipped, or sent as zeros.
_IN_HEADER = struct.Struct("<IIQQ16x")  # length, operation, request's number, node
_OUT_HEADER = struct.Struct("<IiQ")  # length, negative errno, request's number
_INIT_IN = struct.Struct("<4I")  # major version, minor version, read-ahead, flags
_INIT_OUT = struct.Struct("<4I2H2IH34x")  # the same, and the five limits of `_init_reply`
_READ_IN = struct.Struct("<8xQI")  # offset, size
_ENTRY_OUT = struct.Struct("<4Q8x")  # node, generation, seconds for which the name holds, and the attributes do
_ATTR_OUT = struct.Struct("<Q8x")  # seconds for which the attributes hold
_ATTR = struct.Struct("<6Q12x4I4xI4x")  # node, size, blocks, three times, mode, links, user, group, block size
_OPEN_OUT = struct.Struct("<8xI4x")  # flags
_STATFS_OUT = struct.Struct("<24xQ8x3I28x")  # files, block size, longest name, fragment size
_DIRENT = struct.Struct("<2Q2I")  # node, offset of the next entry, length of the name, type

_ROOT = 1  # the root folder's node
_FOREVER_S = 1 << 30  # nothing in the tree ever changes
_PAGE_BYTES = 4096
_STAT_BLOCK_BYTES = 512
_BEST_READ_BYTES = 1 << 17
_MAX_NAME_BYTES = 255
_MAX_REQUEST_BYTES = 1 << 16
_READER_THREADS = 16


class _Node:
    """A file, or a folder, which has no size."""

    __slots__ = ("children", "names", "path", "size")

    def __init__(self, path: str = "", size: int | None = None) -> None:
        self.path = path
        self.size = size
        self.children: dict[bytes, int] | None = {} if size is None else None  # their numbers, by name
        self.names: list[bytes] | None = None  # the children in order, once the folder has been listed

    @property
    def mode(self) -> int:
        if self.size is None:
            return stat.S_IFDIR | 0o555
        return stat.S_IFREG | 0o444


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
    """Answers the kernel's requests for one mount."""

    def __init__(self, device: int, sizes: Mapping[str, int], read: Read) -> None:
        self._device = device
        self._read = read
        self._mounted_at = int(time.time())
        self._owner = os.geteuid(), os.getegid()
        self._nodes = [_Node(), _Node()]  # by number: 0 is unused, and 1 is the root
        for path, size in sizes.items():
            self._add(path, size)

    def serve(self) -> None:
        """Answer until the tree is unmounted. Reads may wait for the network, so they get threads of their own."""
        readers = ThreadPoolExecutor(_READER_THREADS)
        while True:
            try:
                request = os.read(self._device, _MAX_REQUEST_BYTES)
            except FileNotFoundError:  # its sender was interrupted
                continue
            except OSError:  # unmounted
                return
            _, operation, request_number, node_number = _IN_HEADER.unpack_from(request)
            body = request[_IN_HEADER.size :]
            if operation == _READ:
                offset, size = _READ_IN.unpack_from(body)
                readers.submit(self._answer_read, request_number, self._nodes[node_number], offset, size)
            elif operation not in _UNANSWERED:
                self._reply(request_number, self._answer(operation, node_number, body))

    def _add(self, path: str, size: int) -> None:
        """Add a file to the tree, with the folders above it."""
        *folders, name = os.fsencode(path).split(b"/")
        children = self._nodes[_ROOT].children
        for folder in folders:
            assert children is not None
            if folder not in children:
                children[folder] = len(self._nodes)
                self._nodes.append(_Node())
            children = self._nodes[children[folder]].children
        assert children is not None
        children[name] = len(self._nodes)
        self._nodes.append(_Node(path, size))

    def _answer(self, operation: int, node_number: int, body: bytes) -> bytes | int:
        """The reply's body, or an error's number."""
        if operation == _INIT:
            return _init_reply(body)
        if operation == _LOOKUP:
            return self._look_up(self._nodes[node_number], name=body.rstrip(b"\0"))
        if operation == _GETATTR:
            return _ATTR_OUT.pack(_FOREVER_S) + self._attributes(node_number)
        if operation in (_OPEN, _OPENDIR):
            return _OPEN_OUT.pack(_KEEP_CACHE)
        if operation == _READDIR:
            offset, size = _READ_IN.unpack_from(body)
            return self._listing(self._nodes[node_number], offset, size)
        if operation == _STATFS:
            return _STATFS_OUT.pack(len(self._nodes), _PAGE_BYTES, _MAX_NAME_BYTES, _PAGE_BYTES)
        if operation in (_RELEASE, _RELEASEDIR):
            return b""
        return errno.ENOSYS

    def _answer_read(self, request_number: int, file: _Node, offset: int, size: int) -> None:
        bytes_left = max(0, (file.size or 0) - offset)
        try:
            answer: bytes | int = self._read(file.path, offset, min(size, bytes_left))
        except Exception:
            answer = errno.EIO
        self._reply(request_number, answer)

    def _look_up(self, folder: _Node, name: bytes) -> bytes | int:
        number = (folder.children or {}).get(name)
        if number is None:
            return errno.ENOENT
        return _ENTRY_OUT.pack(number, 0, _FOREVER_S, _FOREVER_S) + self._attributes(number)

    def _attributes(self, number: int) -> bytes:
        """What `stat` is to say of a node."""
        node = self._nodes[number]
        size = node.size or 0
        blocks = math.ceil(size / _STAT_BLOCK_BYTES)
        times = [self._mounted_at] * 3
        links = 1
        return _ATTR.pack(number, size, blocks, *times, node.mode, links, *self._owner, _BEST_READ_BYTES)

    def _listing(self, folder: _Node, offset: int, size: int) -> bytes:
        """A folder's entries from the one at `offset`, as many as fit into `size` bytes."""
        children = folder.children or {}
        if folder.names is None:
            folder.names = sorted(children)
        entries = bytearray()
        for index in range(offset, len(folder.names)):
            name = folder.names[index]
            number = children[name]
            file_type = self._nodes[number].mode >> 12  # as readdir(3) gives it
            entry = _DIRENT.pack(number, index + 1, len(name), file_type) + name
            entry += bytes(-len(entry) % 8)  # each starts at a multiple of 8
            if len(entries) + len(entry) > size:
                break
            entries += entry
        return bytes(entries)

    def _reply(self, request_number: int, answer: bytes | int) -> None:
        """Send a body, or an error's number."""
        error = answer if isinstance(answer, int) else 0
        body = answer if not isinstance(answer, int) else b""
        header = _OUT_HEADER.pack(_OUT_HEADER.size + len(body), -error, request_number)
        with suppress(OSError):  # nobody waits for it any more
            os.writev(self._device, [header, body])


def _init_reply(request: bytes) -> bytes:
    """Agree on the protocol's version, and ask for large reads, many at a time."""
    _, minor_version, read_ahead, offered_flags = _INIT_IN.unpack_from(request)
    return _INIT_OUT.pack(
        _MAJOR_VERSION,
        min(minor_version, _MINOR_VERSION),
        read_ahead,
        offered_flags & (_ASYNC_READ | _PARALLEL_DIROPS | _MAX_PAGES),
        64,  # max_background: requests that may be under way at once
        48,  # congestion_threshold
        _PAGE_BYTES,  # max_write, though nothing is written
        1,  # time_gran, in nanoseconds
        256,  # max_pages of one read
    )

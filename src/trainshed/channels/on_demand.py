"""Reading any range of objects in S3, a block at a time, with read-ahead for those read in order."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from trainshed.storage.transfers.blobs import Blob, Part
from trainshed.storage.transfers.parallel import THREADS

_BLOCK_BYTES = 2 << 20
_HELD_BLOCKS = 64
_MAX_BLOCKS_AHEAD = 8


class BlockReader:
    """A cache of the blocks that were read last, for many threads. `fetch` gets one from S3."""

    def __init__(self, fetch: Callable[[Part], bytes]) -> None:
        self._fetch = fetch
        self._pool = ThreadPoolExecutor(THREADS)
        self._lock = threading.Lock()
        self._blocks: OrderedDict[tuple[Blob, int], Future[bytes]] = OrderedDict()
        self._runs: dict[tuple[Blob, int], int] = {}  # for a block that was read: how many before it were too

    def read(self, blob: Blob, offset: int, size: int) -> bytes:
        """Read a range, which must lie within the object."""
        pieces = []
        end = offset + size
        while offset < end:
            index, start = divmod(offset, _BLOCK_BYTES)
            block = self._request(blob, index).result()
            piece = block[start : start + end - offset]
            pieces.append(piece)
            offset += len(piece)
        return b"".join(pieces)

    def _request(self, blob: Blob, index: int) -> Future[bytes]:
        """Ask for a block. The longer its file has been read in order, the more of the next are fetched too."""
        with self._lock:
            block = self._block(blob, index)
            if (blob, index) not in self._runs:
                run = self._runs.get((blob, index - 1), -1) + 1
                self._runs[blob, index] = run
                blocks_ahead = min(2 * run, _MAX_BLOCKS_AHEAD)
                for later in range(index + 1, index + 1 + blocks_ahead):
                    if later * _BLOCK_BYTES < blob.size:
                        self._block(blob, later)
            return block

    def _block(self, blob: Blob, index: int) -> Future[bytes]:
        """A block from the cache, which starts to fetch it if need be. The caller holds the lock."""
        key = (blob, index)
        if key not in self._blocks:
            start = index * _BLOCK_BYTES
            part = Part(blob, start, min(start + _BLOCK_BYTES, blob.size))
            self._blocks[key] = self._pool.submit(self._fetch, part)
            if len(self._blocks) > _HELD_BLOCKS:
                oldest_key, _ = self._blocks.popitem(last=False)
                self._runs.pop(oldest_key, None)
        self._blocks.move_to_end(key)
        return self._blocks[key]

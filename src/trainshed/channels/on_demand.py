"""Reading any range of objects in S3, a block at a time, with read-ahead for those read in order."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from trainshed.storage.transfers.blobs import Blob, Part
from trainshed.storage.transfers.parallel import THREADS

_BLOCK_BYTES = 2 << 20
_HELD_BLOCKS = 64
_MOST_AHEAD = 8


class BlockReader:
    def __init__(self, fetch: Callable[[Part], bytes]) -> None:
        self._fetch = fetch
        self._pool = ThreadPoolExecutor(THREADS)
        self._lock = threading.Lock()
        self._blocks: OrderedDict[tuple[Blob, int], Future[bytes]] = OrderedDict()
        self._runs: dict[tuple[Blob, int], int] = {}  # for a block that was read: how many before it were too

    def read(self, blob: Blob, offset: int, size: int) -> bytes:
        pieces, end = [], offset + size
        while offset < end:
            index, inside = divmod(offset, _BLOCK_BYTES)
            pieces.append(self._wanted(blob, index).result()[inside : inside + end - offset])
            offset += len(pieces[-1])
        return b"".join(pieces)

    def _wanted(self, blob: Blob, index: int) -> Future[bytes]:
        """The longer a file has been read in order, the further ahead it is fetched."""
        with self._lock:
            block = self._block(blob, index)
            if (blob, index) not in self._runs:
                run = self._runs[blob, index] = self._runs.get((blob, index - 1), -1) + 1
                for later in range(index + 1, index + 1 + min(2 * run, _MOST_AHEAD)):
                    if later * _BLOCK_BYTES < blob.size:
                        self._block(blob, later)
            return block

    def _block(self, blob: Blob, index: int) -> Future[bytes]:
        if (blob, index) not in self._blocks:
            part = Part(blob, index * _BLOCK_BYTES, min((index + 1) * _BLOCK_BYTES, blob.size))
            self._blocks[blob, index] = self._pool.submit(self._fetch, part)
            if len(self._blocks) > _HELD_BLOCKS:
                self._runs.pop(self._blocks.popitem(last=False)[0], None)
        self._blocks.move_to_end((blob, index))
        return self._blocks[blob, index]

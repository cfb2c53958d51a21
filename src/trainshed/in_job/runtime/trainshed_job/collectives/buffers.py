"""Memory for the results of collectives, from a small pool of large blocks."""

from __future__ import annotations

import math
import sys
import threading
from typing import Any, Sequence

import numpy as np

_ALIGNMENT = 64  # TensorFlow takes an array without copying it only if it is aligned so
_POOLED_FROM_BYTES = 128 << 10  # the allocator keeps smaller blocks at hand by itself
_POOLED_BLOCKS = 8

_pool: list[Any] = []  # the most recently used block is the last
_pool_lock = threading.Lock()  # the operations of different groups may run at once


def allocate(dtype: Any, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    """Uninitialised arrays of these shapes. Large ones lie in one block of the pool, each aligned.

    A block is used again once nothing refers to it, which saves its page faults.
    """
    # Each size is rounded up to a multiple of the alignment.
    sizes = [-(-math.prod(shape) * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT for shape in shapes]
    if sum(sizes) < _POOLED_FROM_BYTES:
        return [np.empty(shape, dtype) for shape in shapes]
    with _pool_lock:
        block = _block(sum(sizes) + _ALIGNMENT)
    offset = -block.ctypes.data % _ALIGNMENT
    arrays = []
    for shape, size in zip(shapes, sizes):
        arrays.append(np.ndarray(shape, dtype, block, offset))
        offset += size
    return arrays


def _references(blocks: list[Any], index: int) -> int:
    return sys.getrefcount(blocks[index])


_UNUSED = _references([np.empty(1)], 0)  # the count for a block that only its list refers to, in this Python


def _block(size: int) -> Any:
    """A block of at least `size` bytes: an unused one that is at most twice as large, or else a new one."""
    for index in reversed(range(len(_pool))):
        if size <= _pool[index].size <= 2 * size and _references(_pool, index) == _UNUSED:
            _pool.append(_pool.pop(index))
            return _pool[-1]
    _pool.append(np.empty(size, np.uint8))
    del _pool[:-_POOLED_BLOCKS]
    return _pool[-1]

"""The size of a block of an object on its way in or out.

Large blocks are quicker, but each transfer holds one or two while it waits for its client. So they shrink as transfers
grow in number.
"""

from collections.abc import Iterator
from contextlib import contextmanager

_SHARED_BYTES = 12 << 20
_LARGEST_BLOCK = 1 << 20
_SMALLEST_BLOCK = 64 << 10

_under_way: set[object] = set()  # a set, since threads can change one without a lock


@contextmanager
def counted() -> Iterator[None]:
    """Count a transfer as under way."""
    transfer = object()
    _under_way.add(transfer)
    try:
        yield
    finally:
        _under_way.remove(transfer)


def block_bytes() -> int:
    """The size that a transfer's next block should have."""
    share = _SHARED_BYTES // max(1, len(_under_way))
    return min(_LARGEST_BLOCK, max(_SMALLEST_BLOCK, share))

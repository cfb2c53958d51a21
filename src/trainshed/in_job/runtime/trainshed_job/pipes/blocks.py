"""A block: the records that a parser has found in one window, of which there is at least one."""

from __future__ import annotations

from typing import Any, Iterator, List, Sequence, Union


class Spans:
    """Records that still lie in their buffer, so that a reader can cut them out with no Python object for each.

    Record `i` is `data[starts[i] : ends[i]]`. The parser uses the buffer again for its next block.
    """

    def __init__(self, data: Any, starts: Sequence[int], ends: Sequence[int]) -> None:
        self.data = data
        self.starts = starts
        self.ends = ends

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[bytes]:
        data = self.data
        return iter([data[start:end] for start, end in zip(self.starts, self.ends)])


Block = Union[Spans, List[bytes]]


def byte_count(block: Block) -> int:
    """The bytes of all the block's records."""
    if isinstance(block, Spans):
        return sum(block.ends) - sum(block.starts)
    return sum(map(len, block))

"""An allreduce over any number of ranks that sends as few bytes as a ring does, in far fewer rounds.

The array is cut into a block for each rank. In each round a rank hands half of the blocks that it still holds to
another rank, which adds them to its own. After log2(ranks) rounds it is left with its own block, complete. The same
rounds in reverse then spread the complete blocks. Only one rank computes each block, so all get the same bits.
"""

from __future__ import annotations

from typing import Any, Callable, Sequence

# (arrays to send, to whom, arrays to fill, from whom)
Exchange = Callable[[Sequence[Any], int, Sequence[Any], int], None]

_STAGE_BYTES_A_RANK = 1 << 20
_LARGEST_STAGE_BYTES = 32 << 20


def stage_bytes_for(size: int) -> int:
    """How much so many ranks reduce at a time. More of them cut that into more blocks, and take more rounds for it."""
    return min(_STAGE_BYTES_A_RANK * size, _LARGEST_STAGE_BYTES)


class Circle:
    """Some ranks, of which each finds its partners by counting round the circle from its own place."""

    def __init__(self, ranks: Sequence[int], rank: int, exchange: Exchange) -> None:
        self._ranks = ranks
        self._size = len(ranks)
        self._place = ranks.index(rank)
        self._exchange = exchange
        self._rounds = []  # how many blocks a rank holds before each, and how many after it
        held = self._size
        while held > 1:
            kept = (held + 1) // 2
            self._rounds.append((held, kept))
            held = kept

    def reduce_scatter(self, array: Any, inbox: Any, combine: Any) -> Any:
        """Reduce this rank's block of a flat array over the circle, and return it. `inbox` is as large as the array."""
        for held, kept in self._rounds:
            mine = self._blocks(array, 0, held - kept)
            received = [inbox[: len(mine[0])], inbox[len(mine[0]) :][: len(mine[1])]]
            self._exchange(self._blocks(array, kept, held), self._rank_at(kept), received, self._rank_at(-kept))
            for total, addition in zip(mine, received):
                combine(total, addition, out=total)
        return self.own_block(array)

    def allgather(self, array: Any) -> None:
        """Fill in each of the other ranks' blocks of a flat array with what that rank has there."""
        for held, kept in reversed(self._rounds):
            sent = self._blocks(array, 0, held - kept)
            self._exchange(sent, self._rank_at(-kept), self._blocks(array, kept, held), self._rank_at(kept))

    def own_block(self, array: Any) -> Any:
        return self._blocks(array, 0, 1)[0]

    def _rank_at(self, distance: int) -> int:
        return self._ranks[(self._place + distance) % self._size]

    def _blocks(self, array: Any, first: int, end: int) -> list[Any]:
        """The blocks from `first` places after this rank's to `end`, in two views. The second is past the wrap."""
        start = (self._place + first) % self._size
        stop = start + end - first
        edges = [
            len(array) * block // self._size for block in (start, min(stop, self._size), max(stop - self._size, 0))
        ]
        return [array[edges[0] : edges[1]], array[: edges[2]]]

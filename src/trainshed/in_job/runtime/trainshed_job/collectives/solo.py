"""The transport of a world of one rank, which needs no MPI."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np


class SoloTransport:
    """Has the methods of `MpiTransport`. With no peer, each copies this rank's data or does nothing."""

    rank = 0
    size = 1
    sums_floats = False
    carries_parcels = False
    stage_bytes = 512 << 10
    stages_under_way = 1
    uncut_bytes = 0

    def __init__(self) -> None:
        self._stage = np.empty(self.stage_bytes, np.uint8)

    def close(self) -> None:
        pass

    def meet(self, first: int, second: int) -> list[tuple[int, int]]:
        return [(first, second)]

    def stage(self, dtype: Any) -> Any:
        return self._stage.view(dtype)

    def begin_reduce(self, staged: Any, combine: Any) -> Callable[[], Sequence[Any]]:
        return lambda: (staged,)

    def broadcast(self, array: Any, root: int) -> None:
        pass

    def allgather(self, mine: Any, gathered: Any, sizes: Sequence[int]) -> None:
        gathered.reshape(-1)[:] = mine.reshape(-1)

    def alltoall(self, sent: Any, sent_sizes: Sequence[int], received: Any, received_sizes: Sequence[int]) -> None:
        self.allgather(sent, received, received_sizes)

    def swap(self, outgoing: Sequence[Any], incoming: Sequence[Any]) -> None:
        pass

    def swap_unsized(self, outgoing: Sequence[Any]) -> list[Any]:
        return list(outgoing)

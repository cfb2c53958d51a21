"""The two collectives of a table's step: pulling rows from the ranks that hold them, and pushing gradients there."""

from __future__ import annotations

import itertools
import math
from typing import Any, Callable, NamedTuple

import numpy as np

from trainshed_job.collectives import buffers
from trainshed_job.collectives.scheduler import Request
from trainshed_job.embeddings import kernels
from trainshed_job.embeddings.layout import Layout
from trainshed_job.embeddings.whole import Turn, Whole

_FLOAT = np.dtype(np.float32)
_POOLED_FROM_BYTES = 16 << 20  # below this, the allocator is faster: it gives memory that is still in the cache


class _Route(NamedTuple):
    """Which rows the ranks wanted of each other in a pull."""

    number: int  # the same on all ranks
    keys: bytes  # those that this rank has asked for
    ranges: list[slice]  # each rank's part of the keys
    places: list[Any]  # for each rank, the places here that it has asked for


class Exchange:
    """Queues one table's collectives. All ranks must make the same calls, and wait for each request."""

    def __init__(self, shard: Any, layout: Layout, whole: Whole) -> None:
        self._shard = shard
        self._width = shard.shape[1]
        self._layout = layout
        self._whole = whole
        self._route_numbers = itertools.count()
        self._last_route: _Route | None = None

    def pull(self, keys: Any) -> Request:
        """Ask for the rows of these sorted, distinct keys, which are the request's result."""
        ranges, wanted = self._layout.split(keys)

        def pull(turn: Turn) -> Any:
            transport = turn.transport
            asked = turn.delivered or transport.swap_unsized(wanted)
            self._last_route = _Route(next(self._route_numbers), keys.tobytes(), ranges, asked)
            rows, *found = self._empty_rows([keys, *asked])
            found[transport.rank] = rows[ranges[transport.rank]]
            for places, target in zip(asked, found):
                kernels.take_rows(self._shard, places, target)
            transport.swap(found, [rows[part] for part in ranges])
            return rows

        return self._whole.queue("lookup", pull, parcels=wanted)

    def push(self, gradients: list[tuple[Any, Any]], then: Callable[[Any, Any], Any] | None = None) -> Request:
        """Send pairs of keys and gradients to the ranks that hold their rows.

        The result is the places and gradients from each rank, or what `then` makes of the transport and of those.
        """
        keys, gradient = kernels.summed(gradients or [(np.empty(0, np.int64), np.empty((0, self._width), _FLOAT))])
        keys = np.asarray(keys, np.int64)

        # Usually every rank has the gradients of just the last pull, and then the keys need not travel again.
        route = self._last_route
        known = route if route and route.keys == keys.tobytes() else None

        def push(turn: Turn) -> Any:
            transport = turn.transport
            if known and turn.all_agree:
                _, _, ranges, places = known
            else:
                ranges, wanted = self._layout.split(keys)
                places = transport.swap_unsized(wanted)
            received = self._empty_rows(places)
            received[transport.rank] = gradient[ranges[transport.rank]]
            transport.swap([gradient[part] for part in ranges], received)
            parts = list(zip(places, received))
            return then(transport, parts) if then else parts

        return self._whole.queue("update", push, note=known and known.number)

    def _empty_rows(self, parts: list[Any]) -> list[Any]:
        """For each array of keys or places, an uninitialised array with as many rows."""
        shapes = [(len(part), self._width) for part in parts]
        if sum(map(len, parts)) * self._width * _FLOAT.itemsize < _POOLED_FROM_BYTES:
            return [np.empty(shape, _FLOAT) for shape in shapes]
        return buffers.allocate(_FLOAT, shapes)


def norm_over_ranks(transport: Any, gradients: list[tuple[Any, Any]]) -> float:
    """The norm of all ranks' gradients together, within a collective. Every rank gets the same bits."""
    squares = np.empty((transport.size, 1), np.float64)
    squares[transport.rank] = sum(kernels.sum_squares(rows) for _, rows in gradients)
    transport.swap([squares[transport.rank]] * transport.size, list(squares))
    return math.sqrt(squares.sum())

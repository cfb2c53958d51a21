"""Which rank holds a row, and where.

Rows are dealt in turn into a fixed number of groups, called lanes, and lanes are dealt in turn to the ranks. A lane
is the same whatever the number of ranks, so it is the unit in which a table is initialised, saved and split anew.
Neighbouring ids, which tend to be equally common, land on different ranks.

A row's id is its index in the whole table, and its place is its index in its rank's share. Its key holds both its
rank and its place, so that sorting keys groups them by rank.
"""

from __future__ import annotations

from typing import Any

import numpy as np

_LANES = 1024  # part of the checkpoints' format


class Layout:
    """The arithmetic between ids, lanes, keys and ranks, for one table."""

    def __init__(self, rows: int, ranks: int) -> None:
        self.rows = rows
        self.ranks = ranks
        self.lanes = min(_LANES, rows)
        self.lane_rows = -(-rows // self.lanes)  # rounded up, so some lanes have one row to spare
        most_lanes_of_a_rank = -(-self.lanes // ranks)
        self.stride = most_lanes_of_a_rank * self.lane_rows  # from one rank's first key to the next rank's
        lanes = np.arange(self.lanes, dtype=np.int64)
        self.lane_keys = lanes % ranks * self.stride + lanes // ranks * self.lane_rows  # of each lane's first row
        self._first_keys = np.arange(ranks + 1) * self.stride

    def lanes_of(self, rank: int) -> range:
        """The numbers of the lanes that a rank holds, in the order in which it holds them."""
        return range(rank, self.lanes, self.ranks)

    def keys(self, ids: Any) -> Any:
        """The keys of these ids. A key is the row's rank times `stride`, plus its place there."""
        depths = ids // self.lanes  # each row's index within its lane
        return self.lane_keys[ids - depths * self.lanes] + depths

    def split(self, keys: Any) -> tuple[list[slice], list[Any]]:
        """Each rank's part of these sorted keys, and the places that they name in that rank's share."""
        bounds = keys.searchsorted(self._first_keys).tolist()
        ranges = list(map(slice, bounds, bounds[1:]))
        return ranges, [keys[part] - rank * self.stride for rank, part in enumerate(ranges)]

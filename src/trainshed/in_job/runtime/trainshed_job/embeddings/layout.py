"""Which rank holds a row, and where.

Rows are dealt into a fixed number of lanes, and lanes to the ranks. A lane is the same whatever the number of ranks, so
it is the unit in which a table is initialised, saved and split anew. Neighbouring ids, which tend to be equally common,
land on different ranks.
"""

from __future__ import annotations

from typing import Any

import numpy as np

_LANES = 1024  # part of the checkpoints' format


class Layout:
    def __init__(self, rows: int, ranks: int) -> None:
        self.rows, self.ranks = rows, ranks
        self.lanes = min(_LANES, rows)
        self.lane_rows = -(-rows // self.lanes)  # some lanes have one row to spare
        self.stride = -(-self.lanes // ranks) * self.lane_rows
        lanes = np.arange(self.lanes)
        self._lane_keys = lanes % ranks * self.stride + lanes // ranks * self.lane_rows
        self._first_keys = np.arange(ranks + 1) * self.stride

    def lanes_of(self, rank: int) -> range:
        return range(rank, self.lanes, self.ranks)

    def keys(self, ids: Any) -> Any:
        """A key is the row's rank times `stride`, plus its place there."""
        depths = ids // self.lanes
        return self._lane_keys[ids - depths * self.lanes] + depths

    def ranges(self, keys: Any) -> list[slice]:
        """Each rank's part of these sorted keys."""
        bounds = keys.searchsorted(self._first_keys).tolist()
        return list(map(slice, bounds, bounds[1:]))

"""A sharded table, on NumPy. The layers for Keras and PyTorch are built on it."""

from __future__ import annotations

import itertools
import os
from typing import Any, Callable, NamedTuple, NoReturn

import numpy as np

from trainshed_job.collectives.errors import require_agreement
from trainshed_job.collectives.operations import Allgather, Custom, Gather
from trainshed_job.collectives.scheduler import Request
from trainshed_job.collectives.world import connect
from trainshed_job.embeddings import checkpoints, kernels
from trainshed_job.embeddings.exchange import Exchange, norm_over_ranks
from trainshed_job.embeddings.layout import Layout
from trainshed_job.embeddings.optimizers import SGD, Optimizer
from trainshed_job.embeddings.whole import Whole

Initializer = Callable[[Any, "tuple[int, int]"], Any]  # from a NumPy generator and a shape

_numbers = itertools.count()


class Lookup(NamedTuple):
    """The result of `Table.lookup`. `rows[places]` are the embeddings of the ids."""

    rows: Any  # each distinct row once
    places: Any  # for each id, the index of its row in `rows`
    keys: Any  # of the rows, sorted
    users: Any  # the ids' flat positions, grouped by row
    starts: Any  # where each row's group starts in `users`


class Table:
    """A table whose rows are split over the ranks.

    Making it, and each method that involves other ranks' rows, is a collective: all ranks must call it, in one order.

    `initializer` is the deviation of a normal distribution, or a function. The rows that it gives depend on `seed`,
    which by default counts the tables made so far, and not on the number of ranks. With `save_whole`, any one rank can
    read the whole table, as the frameworks' own saving needs.
    """

    def __init__(
        self,
        rows: int,
        width: int,
        optimizer: Optimizer | None = None,
        *,
        initializer: float | Initializer = 0.01,
        seed: int | None = None,
        name: str | None = None,
        save_whole: bool = False,
    ) -> None:
        number = next(_numbers)
        self.rows = int(rows)
        self.width = int(width)
        self.name = name or f"table-{number}"
        self.optimizer = SGD() if optimizer is None else optimizer
        if min(self.rows, self.width) < 1:
            raise ValueError(f"A table needs at least one row and one column, not {rows} by {width}.")
        if not isinstance(self.optimizer, Optimizer):
            raise TypeError(f"A table takes SGD, Adagrad or Adam of trainshed_job.embeddings, not {optimizer!r}.")
        self.save_whole = save_whole
        self.steps = 0
        self.world = connect()
        self.layout = Layout(self.rows, self.world.size)
        described = f"{self.rows} by {self.width}, with {type(self.optimizer).__name__}"
        if save_whole:
            described += ", saved whole"
        descriptions = self.world.allgather_object(described, self.name)
        require_agreement(f'table "{self.name}"', dict(enumerate(descriptions)))
        shape = (len(self.layout.lanes_of(self.world.rank)) * self.layout.lane_rows, self.width)
        self.shard = np.empty(shape, np.float32)
        self.state = [np.full(shape, value, np.float32) for value in self.optimizer.initial_state]
        self._gradients: list[tuple[Any, Any]] = []
        self._initialise(initializer, number if seed is None else seed)
        self.whole = Whole(self, number, is_readable=save_whole)
        self._exchange = Exchange(self.shard, self.layout, self.whole)

    def lookup(self, ids: Any) -> Lookup:
        """Fetch the rows of these ids, of any shape. A rank that needs none passes an empty array."""
        self.whole.require_rows()
        ids = np.asarray(ids)
        keys, places, users, starts = kernels.group(self._keys(ids))
        rows = self.world.wait(self._exchange.pull(keys))
        return Lookup(rows, places.reshape(ids.shape), keys, users, starts)

    def add_gradient(self, keys: Any, gradient: Any) -> None:
        """Keep the gradient of a lookup's `rows` for the next step."""
        if np.shape(gradient) != (len(keys), self.width):
            raise ValueError(f"The gradient of {len(keys)} rows of {self.width} has the shape {np.shape(gradient)}.")
        self._gradients.append((keys, np.ascontiguousarray(gradient, np.float32)))

    def step(self) -> None:
        """Apply the gradients added since the last step, averaged over the ranks."""
        self.finish_step(self.begin_step())

    def begin_step(self) -> Request:
        """Have the added gradients travel with this rank's next collective. The table changes only in `finish_step`."""
        gradients = self._gradients
        self._gradients = []
        return self._exchange.push(gradients)

    def finish_step(self, begun: Request) -> None:
        """Apply the gradients that `begin_step` has sent."""
        self.update(self.world.wait(begun), 1 / self.world.size)

    def average_at_holders(self, gradients: list[tuple[Any, Any]]) -> tuple[tuple[Any, Any], float]:
        """Average pairs of keys and gradients over the ranks.

        Each rank gets the places and gradients of its own rows, and the norm of the whole average.
        """

        def average(transport: Any, received: list[tuple[Any, Any]]) -> Any:
            own = kernels.summed(received, 1 / transport.size)
            return own, norm_over_ranks(transport, [own])

        return self.world.wait(self._exchange.push(gradients, average))

    def average_everywhere(self, gradients: list[tuple[Any, Any]]) -> tuple[Any, Any]:
        """Average pairs of keys and gradients over the ranks. Each gets the keys and gradients of all used rows."""
        received = self.world.wait(self._exchange.push(gradients))
        places, average = kernels.summed(received, 1 / self.world.size)
        own_keys = places + self.world.rank * self.layout.stride
        (keys, _), (rows, _) = self.world.run(Allgather([own_keys, average]), self.name)
        return keys, rows

    def norm(self, gradients: list[tuple[Any, Any]]) -> float:
        """The norm of a gradient, of which each rank passes the places and values for its own rows."""
        return self.world.run(Custom("norm", lambda transport: norm_over_ranks(transport, gradients)), self.name)

    def update(self, gradients: list[tuple[Any, Any]], factor: float = 1) -> None:
        """Take a step with `factor` times the sum of these pairs of places and gradients of this rank's own rows."""
        with self.whole.share.changing():
            if type(self.optimizer) is SGD:  # the gradients need not be added up first
                for places, part in gradients:
                    kernels.add_rows(self.shard, places, part, -self.optimizer.rate(self.steps) * factor)
            elif gradients:
                places, total = kernels.summed(gradients)
                state = [array.take(places, 0) for array in self.state]
                descent = self.optimizer.descent(total * np.float32(factor), state, self.steps)
                kernels.add_rows(self.shard, places, descent, -1)
                for array, changed in zip(self.state, state):
                    array[places] = changed
            self.steps += 1

    def gather(self, root: int = 0) -> Any:
        """The whole table on `root`, and None on the other ranks. It travels a lane at a time."""
        self._make_current()
        layout = self.layout
        whole = np.empty((self.rows, self.width), np.float32) if self.world.rank == root else None
        for turn, first in enumerate(range(0, layout.lanes, layout.ranks)):
            mine = self.shard[turn * layout.lane_rows : (turn + 1) * layout.lane_rows]
            lanes = self.world.run(Gather(mine, root, layout.ranks), self.name)
            if whole is not None:
                for lane, values in enumerate(lanes.reshape(-1, layout.lane_rows, self.width), first):
                    used_rows = len(range(lane, self.rows, layout.lanes))
                    whole[lane :: layout.lanes] = values[:used_rows]
        return whole

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the rows and the optimizer's state. The checkpoint before is removed once every rank has written."""
        self._make_current()
        checkpoints.save(self, os.fspath(folder))

    def load(self, folder: str | os.PathLike[str]) -> None:
        """Read the newest whole checkpoint, however many ranks wrote it."""
        self._gradients.clear()
        checkpoints.load(self, os.fspath(folder))
        self.whole.note_checkpoint_loaded()

    def arrays(self) -> dict[str, Any]:
        """This rank's share of the rows and of the optimizer's state, by the names that files give them."""
        return {"rows": self.shard, **{f"state_{index}": array for index, array in enumerate(self.state)}}

    def by_lane(self, array: Any) -> Any:
        """A view of one of this rank's arrays, with the shape (lanes, rows of a lane, width)."""
        return array.reshape(-1, self.layout.lane_rows, self.width)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f'Table "{self.name}" is spread over the ranks, and cannot be copied. Use save or plain_model.')

    def _make_current(self) -> None:
        """Make this rank's share current: raise if the rows were never loaded, and take in what any rank wrote."""
        self.whole.require_rows()
        self.whole.apply_writes()

    def _initialise(self, initializer: float | Initializer, seed: int) -> None:
        """Fill each lane from a generator of its own, so that the rows do not depend on the number of ranks."""
        for lane, values in zip(self.layout.lanes_of(self.world.rank), self.by_lane(self.shard)):
            generator = np.random.default_rng([seed, lane])
            if callable(initializer):
                values[...] = initializer(generator, values.shape)
            else:
                generator.standard_normal(dtype=np.float32, out=values)
                np.multiply(values, initializer, out=values)

    def _keys(self, ids: Any) -> Any:
        """The keys of these ids, as a flat array. Raises unless the ids are integers within the table."""
        if ids.size and ids.dtype.kind not in "iu":
            raise TypeError(f'The ids for table "{self.name}" must be integers, not {ids.dtype}.')
        keys = kernels.find_keys(ids, self.layout)
        if keys is None:
            place = np.argwhere((ids < 0) | (ids >= self.rows))[0].tolist()
            raise IndexError(
                f'The id {ids[tuple(place)]}, at {place} on rank {self.world.rank}, is outside table "{self.name}",'
                f" whose ids go from 0 to {self.rows - 1}."
            )
        return keys

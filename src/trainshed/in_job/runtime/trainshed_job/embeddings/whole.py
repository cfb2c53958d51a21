"""A table as whole arrays, which is how the frameworks save and load it. Neither needs the other ranks to take part."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, Callable, Iterable, NamedTuple, Sequence

import numpy as np

from trainshed_job.collectives.operations import Offers, Operation
from trainshed_job.embeddings import sharing
from trainshed_job.embeddings.checkpoints import CheckpointError

if TYPE_CHECKING:
    from trainshed_job.collectives.scheduler import Request
    from trainshed_job.embeddings.table import Table

ROWS = "rows"


class Turn(NamedTuple):
    """What one of a table's collectives has to work with, once the ranks have met."""

    transport: Any
    all_agree: bool  # whether all ranks brought the same note
    delivered: list[Any] | None  # each rank's parcel, if the meeting has carried them


class Whole:
    """Reads and writes the arrays of a table by their names: `rows`, and `state_K` for the optimizer's.

    What a rank writes waits here until the table's next collective, which sends each rank its share. So one rank may
    load alone. If several have, the lowest rank's counts.
    """

    def __init__(self, table: Table, number: int, *, is_readable: bool) -> None:
        self.share = sharing.Share({name: table.by_lane(array) for name, array in table.arrays().items()})
        self.state_names = [name for name in self.share.arrays if name != ROWS]
        self.writes = 0  # of the rows, on this rank
        self._table = weakref.proxy(table)  # a cycle would keep a dropped table's memory
        self._number = number
        self._written: dict[str, Any] = {}  # the arrays that wait for the next collective
        self._written_steps: int | None = None
        self._loaded_version: int | None = None  # of the share, when the table last read its own checkpoint
        self.lacks_rows = False  # the model was loaded without them, and no checkpoint of the table since
        if is_readable and table.world.size > 1:
            sharing.server().add(number, self.share)
            weakref.finalize(table, setattr, self.share, "is_dropped", True)

    @property
    def steps(self) -> int:
        """The table's count of steps, or the one that has been written and waits to replace it."""
        return self._table.steps if self._written_steps is None else self._written_steps

    def read(self, name: str = ROWS) -> Any:
        """A copy of one whole array."""
        self.require_rows()
        if name in self._written:
            return self._written[name].copy()
        table = self._table
        whole = np.empty((table.rows, table.width), np.float32)
        for rank in range(table.world.size):
            lanes = table.layout.lanes_of(rank)
            held = self.share.arrays[name]
            if rank != table.world.rank:
                held = sharing.server().read(self._number, name, rank, len(lanes))
            for index, values in enumerate(held):
                rows = whole[lanes[index] :: table.layout.lanes]
                rows[...] = values[: len(rows)]
        return whole

    def write(self, values: Any, name: str = ROWS) -> None:
        """Replace one whole array."""
        table = self._table
        if tuple(values.shape) != (table.rows, table.width):
            raise CheckpointError(
                f'Table "{table.name}" is {table.rows} by {table.width}, and what is loaded into it has the shape'
                f" {tuple(values.shape)}."
            )
        self._written[name] = np.array(values, np.float32)
        if name == ROWS:
            self.writes += 1
            self.lacks_rows = False

    def write_state(self, arrays: Iterable[Any], steps: int) -> None:
        """Replace the optimizer's arrays and its count of steps."""
        arrays = list(arrays)
        if len(arrays) != len(self.state_names):
            raise CheckpointError(
                f'Table "{self._table.name}" has {type(self._table.optimizer).__name__},'
                " and the state that is loaded into it is another optimizer's."
            )
        for name, array in zip(self.state_names, arrays):
            self.write(array, name)
        self._written_steps = int(steps)

    def note_checkpoint_loaded(self) -> None:
        """Note that the table has just been read from its own checkpoint, which outdates whatever was written."""
        self._written = {}
        self._written_steps = None
        self._loaded_version = self.share.version
        self.lacks_rows = False

    def note_rows_absent(self) -> None:
        """Note that the model's other weights have been loaded from a file that does not hold the table."""
        self.lacks_rows = self._loaded_version != self.share.version

    def require_rows(self) -> None:
        """Raise if the model was loaded without this table, and `load_tables` has not followed."""
        if self.lacks_rows:
            raise CheckpointError(
                f'The weights that were loaded do not hold table "{self._table.name}". Load it with load_tables.'
            )

    def queue(
        self, kind: str, action: Callable[[Turn], Any], note: Any = None, parcels: Sequence[Any] | None = None
    ) -> Request:
        """Queue a collective of the table, which applies what any rank has written, and then calls `action`.

        The ranks compare their `note`, and the meeting may carry the `parcels`, as `Operation` describes them.
        """

        def scatter_and_act(transport: Any, extras: list[Any], delivered: list[Any] | None) -> Any:
            if extras.count((note, (), None)) == len(extras):  # as nearly always, there is nothing to apply
                return action(Turn(transport, True, delivered))
            self._scatter_writes(transport, extras)
            return action(Turn(transport, all(theirs == note for theirs, _, _ in extras), delivered))

        operation = _WithExtras(kind, (note, tuple(self._written), self._written_steps), scatter_and_act)
        operation.parcels = parcels
        return self._table.world.scheduler.queue(operation, self._table.name)

    def apply_writes(self) -> None:
        """Give every rank its share of what any rank has written. All ranks must call it."""
        self._table.world.wait(self.queue("settle", lambda _: None))

    def _scatter_writes(self, transport: Any, extras: list[Any]) -> None:
        """Scatter each written array from the lowest rank that wrote it. `extras` says who wrote what."""
        sources: dict[str, int] = {}
        for rank, (_, names, steps) in reversed(list(enumerate(extras))):
            sources.update(dict.fromkeys(names, rank))
            if steps is not None:
                self._table.steps = steps
        for name in sorted(sources):
            with self.share.changing():
                self._scatter(transport, name, sources[name])
        self._written = {}
        self._written_steps = None

    def _scatter(self, transport: Any, name: str, source: int) -> None:
        """Replace every rank's share of one array by its part of what `source` has written."""
        nothing = [np.empty(0, np.float32)] * transport.size
        outgoing = list(nothing)
        incoming = list(nothing)
        if transport.rank == source:
            outgoing = [self._share_of(rank, self._written[name]) for rank in range(transport.size)]
            self.share.arrays[name][...] = outgoing[source]
        else:
            incoming[source] = self.share.arrays[name]
        transport.swap(outgoing, incoming)

    def _share_of(self, rank: int, whole: Any) -> Any:
        """A rank's lanes of a whole array, with zeros in their spare rows."""
        layout = self._table.layout
        lanes = layout.lanes_of(rank)
        share = np.zeros((len(lanes), layout.lane_rows, whole.shape[1]), np.float32)
        for values, lane in zip(share, lanes):
            rows = whole[lane :: layout.lanes]
            values[: len(rows)] = rows
        return share


class _WithExtras(Operation):
    """An operation that calls `action` with the transport, each rank's `extra`, and the delivered parcels."""

    def __init__(self, kind: str, extra: Any, action: Callable[[Any, list[Any], Any], Any]) -> None:
        super().__init__([], extra=extra)
        self.kind = kind
        self._action = action

    def run(self, transport: Any, offers: Offers) -> Any:
        return self._action(transport, [extra for _, _, extra in offers.values()], self.delivered)

"""The collectives, each as an object that describes this rank's part and can carry it out.

An item is one of the arrays that an operation works on. Its form is `(type's name, shape, is_sparse)`. A missing item
has the form None.

An offer is what a rank tells the others about its operation: `(setting, forms, extra)`. The setting, such as the
root, must be the same on all ranks. The extra is whatever else the operation needs to know of each rank. Offers and
forms are plain tuples, because they are made and pickled for every operation.
"""

from __future__ import annotations

import functools
import math
import pickle
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import numpy as np

from trainshed_job.collectives import buffers, reduction
from trainshed_job.collectives.errors import CollectiveError, name_ranks, require_agreement
from trainshed_job.collectives.reduction import Op, Rule

_PICKLE_PROTOCOL = 4

Offers = Mapping[int, Any]  # each rank's offer, in the order of the ranks; one that has called join() has none


class Rows(NamedTuple):
    """A sparse array: some rows of one with the given shape. Rows with equal indices add up."""

    indices: Any
    values: Any
    shape: tuple[int, ...]

    def dense(self) -> Any:
        """The whole array, with zeros in the other rows."""
        array = np.zeros(self.shape, self.values.dtype)
        np.add.at(array, self.indices, self.values)
        return array


@functools.lru_cache(maxsize=None)
def _type_name(dtype: Any) -> str:
    """The name of a numeric type. It is cached because NumPy works the name out anew each time."""
    if dtype.kind in "OSU":
        raise TypeError("Collectives take numbers. Use broadcast_object or allgather_object for anything else.")
    return dtype.name


def _contiguous(array: Any) -> Any:
    """The item, copied only if it is a dense array whose memory is not in C order."""
    return array if array is None or type(array) is Rows else np.asarray(array, order="C")


def _form(item: Any) -> tuple[str, tuple[int, ...], bool] | None:
    """An item's type, its shape, and whether it is sparse."""
    if item is None:
        return None
    if type(item) is Rows:
        return _type_name(item.values.dtype), item.shape, True
    return _type_name(item.dtype), item.shape, False


def distinct_forms(offers: Offers) -> list[Any]:
    """The forms of the offers, in the order of the ranks. Those of ranks that announced the same are there once."""
    return list({id(forms): forms for _, forms, _ in offers.values()}.values())


def gather_rows(transport: Any, mine: Any, counts: Sequence[int]) -> Any:
    """The rows of all ranks in one array. `counts` says how many each rank has."""
    (gathered,) = buffers.allocate(mine.dtype, [(sum(counts), *mine.shape[1:])])
    row_bytes = math.prod(mine.shape[1:]) * mine.dtype.itemsize
    transport.allgather(np.ascontiguousarray(mine), gathered, [count * row_bytes for count in counts])
    return gathered


def _exchange(transport: Any, mine: Any, sent: Sequence[int], received: Sequence[int]) -> Any:
    """Send each rank so many rows, in the order of the ranks, and return those that they sent here."""
    (result,) = buffers.allocate(mine.dtype, [(sum(received), *mine.shape[1:])])
    row_bytes = math.prod(mine.shape[1:]) * mine.dtype.itemsize
    transport.alltoall(mine, [rows * row_bytes for rows in sent], result, [rows * row_bytes for rows in received])
    return result


def checked_root(root: int, ranks: Sequence[int]) -> int:
    """`root` as an int. Raises unless it is one of the ranks."""
    if int(root) not in ranks:
        raise ValueError(f"root_rank must be among those that take part ({name_ranks(ranks)}), not {root}.")
    return int(root)


class Operation:
    """One rank's part in one collective. The scheduler compares the ranks' offers, and then calls `run`."""

    kind = ""  # operations are matched by their kind and their name
    rows_may_differ = False  # whether the ranks' items may differ in their first dimension
    # For each rank, a flat array of int64 that the meeting may carry there, which saves the operation an exchange.
    parcels: Sequence[Any] | None = None
    delivered: list[Any] | None = None  # each rank's parcel for this one, if the meeting has carried them all

    def __init__(self, items: Sequence[Any], setting: Any = None, extra: Any = None) -> None:
        self.items = list(map(_contiguous, items))
        self.labels: Sequence[str] | None = None  # names of the items, for errors
        self.offer = setting, self.forms(), extra

    def forms(self) -> tuple[Any, ...]:
        """The form of each item."""
        return tuple(map(_form, self.items))

    def announcement(self, name: str | None) -> bytes:
        """What tells the other ranks of this operation: its kind and name, and its offer."""
        return pickle.dumps(((self.kind, name), self.offer), _PICKLE_PROTOCOL)

    def check(self, offers: Offers, size: int) -> None:
        """Raise unless the offers fit together. Equal offers are not checked."""
        if len(offers) < size:
            joined = name_ranks(set(range(size)) - set(offers))
            raise CollectiveError(f"{joined} called join(), after which only sums and averages can go on")
        self._check_forms(offers)

    def run(self, transport: Any, offers: Offers) -> Any:
        """Move the data, and return the result. All ranks call it together, with the same offers."""
        raise NotImplementedError

    def _label(self, index: int) -> str:
        """What an error calls this item."""
        if self.labels:
            return self.labels[index]
        return f"tensor {index}" if len(self.offer[1]) > 1 else "the tensor"

    def _check_forms(self, offers: Offers) -> None:
        """Raise unless the settings are the same, and the ranks' items agree in number, type and shape."""
        settings = {rank: str(setting) for rank, (setting, _, _) in offers.items()}
        require_agreement("the root or reduction", settings)
        require_agreement("the number of tensors", {rank: len(forms) for rank, (_, forms, _) in offers.items()})
        for index, variants in enumerate(zip(*distinct_forms(offers))):
            if len({(type_name, shape) for type_name, shape, _ in filter(None, variants)}) <= 1:
                continue
            present = {rank: forms[index] for rank, (_, forms, _) in offers.items() if forms[index]}
            which = self._label(index)
            types = {rank: type_name for rank, (type_name, _, _) in present.items()}
            require_agreement(f"the type of {which}", types)
            if self.rows_may_differ:
                row_shapes = {rank: shape[1:] for rank, (_, shape, _) in present.items()}
                require_agreement(f"the shape of a row of {which}", row_shapes)
            else:
                shapes = {rank: shape for rank, (_, shape, _) in present.items()}
                require_agreement(f"the shape of {which}", shapes)


class Allgather(Operation):
    """Gives, for each item, all ranks' rows, and how many came from each."""

    kind = "allgather"
    rows_may_differ = True

    def __init__(self, items: Sequence[Any]) -> None:
        super().__init__([np.atleast_1d(item) for item in items])

    def run(self, transport: Any, offers: Offers) -> list[tuple[Any, list[int]]]:
        results = []
        for index, item in enumerate(self.items):
            counts = []
            for _, forms, _ in offers.values():
                _, shape, _ = forms[index]
                counts.append(shape[0])
            results.append((gather_rows(transport, item, counts), counts))
        return results


class Gather(Operation):
    """Gives the root all ranks' rows, and the others none."""

    kind = "gather"
    rows_may_differ = True

    def __init__(self, item: Any, root: int, size: int) -> None:
        super().__init__([item], checked_root(root, range(size)))

    def run(self, transport: Any, offers: Offers) -> Any:
        (item,) = self.items
        root, _, _ = self.offer
        sent = [len(item) if rank == root else 0 for rank in offers]
        received = []
        for _, forms, _ in offers.values():
            _, shape, _ = forms[0]
            received.append(shape[0] if transport.rank == root else 0)
        return _exchange(transport, item, sent, received)


class Broadcast(Operation):
    """Gives every rank the root's items. With `in_place`, they overwrite this rank's own.

    `ranks` are those that take part. They and the root are numbered as in the whole job.
    """

    kind = "broadcast"

    def __init__(self, items: Sequence[Any], root: int, ranks: Sequence[int], *, in_place: bool = False) -> None:
        root = checked_root(root, ranks)
        self._root_place = ranks.index(root)
        super().__init__(items if in_place else [np.array(item, order="C") for item in items], root)

    def run(self, transport: Any, offers: Offers) -> list[Any]:
        for item in self.items:
            transport.broadcast(item, self._root_place)
        return self.items


class Alltoall(Operation):
    """Sends each rank as many rows as `splits` says. Gives the rows received, and how many came from each rank."""

    kind = "alltoall"
    rows_may_differ = True

    def __init__(self, item: Any, splits: Any, size: int) -> None:
        if not item.ndim:
            raise ValueError("alltoall needs a tensor with at least one dimension.")
        if splits is None and len(item) % size:
            raise ValueError(f"alltoall cannot split {len(item)} rows evenly over {size} ranks. Give splits.")
        splits = np.full(size, len(item) // size) if splits is None else np.asarray(splits)
        if splits.dtype.kind not in "iu" or splits.shape != (size,) or splits.min() < 0 or splits.sum() > len(item):
            raise ValueError(f"splits must be {size} whole numbers that add up to {len(item)} or less, not {splits}.")
        super().__init__([item], extra=tuple(splits.tolist()))

    def run(self, transport: Any, offers: Offers) -> tuple[Any, list[int]]:
        _, _, sent = self.offer
        received = [splits[transport.rank] for _, _, splits in offers.values()]
        return _exchange(transport, self.items[0][: sum(sent)], sent, received), received


class Reducescatter(Operation):
    """Gives each rank its rows of the reduction. Where they do not divide, the first ranks get one more."""

    kind = "reducescatter"

    def __init__(self, items: Sequence[Any], rule: Rule) -> None:
        if rule.op == Op.Adasum:
            raise NotImplementedError("reducescatter does not support Adasum.")
        if not all(item.ndim for item in items):
            raise ValueError("reducescatter needs tensors with at least one dimension.")
        super().__init__(items, str(rule))
        self._rule = rule

    def run(self, transport: Any, offers: Offers) -> list[Any]:
        size = transport.size
        results = []
        for item in self.items:
            rows_each = len(item) // size
            rows_over = len(item) % size
            shares = [rows_each + 1 if rank < rows_over else rows_each for rank in range(size)]
            parts = _exchange(transport, item, shares, [shares[transport.rank]] * size)
            reduction.scale(parts, self._rule.prescale, parts)
            results.append(functools.reduce(self._rule.combine, np.split(parts, size)))
            reduction.finish(results[-1], self._rule, size)
        return results


class Objects(Operation):
    """Pickles and sends every rank's object, or with a `root`, that rank's alone.

    It gives a function that returns the list of the objects. So they are unpickled on the caller's thread, where an
    error cannot put the ranks out of step.
    """

    def __init__(self, value: Any, root: int | None, rank: int, dumps: Callable[[Any], bytes]) -> None:
        self.kind = "allgather_object" if root is None else "broadcast_object"
        self._data = np.frombuffer(dumps(value) if root in (None, rank) else b"", np.uint8)
        super().__init__([], setting=root, extra=len(self._data))

    def run(self, transport: Any, offers: Offers) -> Callable[[], list[Any]]:
        sizes = [size for _, _, size in offers.values()]
        pieces = np.split(gather_rows(transport, self._data, sizes), np.cumsum(sizes)[:-1])
        return lambda: [pickle.loads(piece) for piece in pieces if piece.size]


class Custom(Operation):
    """Calls `action` with the transport on all ranks at once, at the cost of one round. With none, a barrier."""

    def __init__(self, kind: str, action: Callable[[Any], Any] = lambda _: None) -> None:
        super().__init__([])
        self.kind = kind
        self._action = action

    def run(self, transport: Any, offers: Offers) -> Any:
        return self._action(transport)

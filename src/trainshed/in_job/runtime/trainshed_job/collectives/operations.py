"""The collectives. Each says what this rank brings, and can carry itself out once it knows what all ranks bring."""

from __future__ import annotations

import functools
import math
import pickle
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import numpy as np

from trainshed_job.collectives import buffers, reduction
from trainshed_job.collectives.errors import CollectiveError, name_ranks, require_agreement
from trainshed_job.collectives.reduction import Op, Rule

Offers = Mapping[int, Any]  # rank -> its `offer`; a rank that has joined has none


class Rows(NamedTuple):
    """A sparse array: some rows of one with the given shape. Rows with equal indices add up."""

    indices: Any
    values: Any
    shape: tuple[int, ...]

    def dense(self) -> Any:
        array = np.zeros(self.shape, self.values.dtype)
        np.add.at(array, self.indices, self.values)
        return array


@functools.lru_cache(maxsize=None)
def _type_name(dtype: Any) -> str:
    if dtype.kind in "OSU":
        raise TypeError("Collectives take numbers. Use broadcast_object or allgather_object for anything else.")
    return dtype.name


def _contiguous(array: Any) -> Any:
    return array if array is None or type(array) is Rows else np.asarray(array, order="C")


def _form(item: Any) -> tuple[str, tuple[int, ...], int | None] | None:
    """An item's type, its shape and, if it is sparse, its number of rows."""
    if item is None:
        return None
    if type(item) is Rows:
        return _type_name(item.values.dtype), item.shape, len(item.indices)
    return _type_name(item.dtype), item.shape, None


def _gather(transport: Any, mine: Any, counts: Sequence[int]) -> Any:
    (everyones,) = buffers.allocate(mine.dtype, [(sum(counts), *mine.shape[1:])])
    row_bytes = math.prod(mine.shape[1:]) * mine.dtype.itemsize
    transport.allgather(np.ascontiguousarray(mine), everyones, [count * row_bytes for count in counts])
    return everyones


def _exchange(transport: Any, mine: Any, sent: Sequence[int], received: Sequence[int]) -> Any:
    """Send each rank so many rows, in the order of the ranks, and return those that they sent here."""
    (result,) = buffers.allocate(mine.dtype, [(sum(received), *mine.shape[1:])])
    row_bytes = math.prod(mine.shape[1:]) * mine.dtype.itemsize
    transport.alltoall(mine, [rows * row_bytes for rows in sent], result, [rows * row_bytes for rows in received])
    return result


def checked_root(root: int, size: int) -> int:
    if not 0 <= root < size:
        raise ValueError(f"root_rank must be from 0 to {size - 1}, not {root}.")
    return int(root)


class Operation:
    """An offer is a setting that all ranks must share, the forms of the arrays, and whatever else is needed."""

    kind = ""
    rows_may_differ = False

    def __init__(self, items: Sequence[Any], setting: Any = None, extra: Any = None) -> None:
        self.items = list(map(_contiguous, items))
        self.labels: Sequence[str] | None = None  # names of the items, for errors
        self.offer = setting, self.forms(), extra

    def forms(self) -> tuple[Any, ...]:
        return tuple(map(_form, self.items))

    def check(self, offers: Offers, size: int) -> None:
        """Raise unless the offers fit together. Equal offers are not checked."""
        if len(offers) < size:
            joined = name_ranks(set(range(size)) - set(offers))
            raise CollectiveError(f"{joined} called join(), after which only sums and averages can go on")
        self._check_forms(offers)

    def run(self, transport: Any, offers: Offers) -> Any:
        raise NotImplementedError

    def _check_forms(self, offers: Offers) -> None:
        require_agreement("the root or reduction", {rank: str(offer[0]) for rank, offer in offers.items()})
        require_agreement("the number of tensors", {rank: len(offer[1]) for rank, offer in offers.items()})
        for index in range(len(self.items)):
            forms = {rank: offer[1][index] for rank, offer in offers.items() if offer[1][index]}
            if len({form[:2] for form in forms.values()}) > 1:
                which = (
                    self.labels[index] if self.labels else f"tensor {index}" if len(self.items) > 1 else "the tensor"
                )
                require_agreement(f"the type of {which}", {rank: form[0] for rank, form in forms.items()})
                if self.rows_may_differ:
                    require_agreement(f"the shape of a row of {which}", {r: f[1][1:] for r, f in forms.items()})
                else:
                    require_agreement(f"the shape of {which}", {rank: form[1] for rank, form in forms.items()})


class Allreduce(Operation):
    """Items are arrays, `Rows` or None. None counts as zeros, and stays None if every rank has it.

    The result is sparse where no rank's item is dense. With `in_place`, dense items are overwritten.
    """

    kind = "allreduce"

    def __init__(self, items: Sequence[Any], rule: Rule, *, in_place: bool = False) -> None:
        super().__init__(items, (int(rule.op), rule.prescale, rule.postscale))
        self._rule = rule
        self._in_place = in_place

    @classmethod
    def standing_in(cls, offer: Any) -> Allreduce:
        """What a rank that has joined contributes."""
        (op, prescale, postscale), forms, _ = offer
        return cls([None] * len(forms), Rule(Op(op), prescale, postscale))

    def check(self, offers: Offers, size: int) -> None:
        rules = {rank: Rule(Op(offer[0][0]), *offer[0][1:]) for rank, offer in offers.items()}
        require_agreement("the reduction", {rank: str(rule) for rank, rule in rules.items()})
        if self._rule.op in (Op.Sum, Op.Average, Op.Adasum):
            self._check_forms(offers)
        else:
            super().check(offers, size)

    def run(self, transport: Any, offers: Offers) -> list[Any]:
        results: list[Any] = [None] * len(self.items)
        dense: dict[str, list[tuple[int, tuple[int, ...]]]] = {}
        for index, forms in enumerate(zip(*[offer[1] for offer in offers.values()])):
            form = forms[0]
            if form is None or form[2] is not None:
                form = next((f for f in forms if f and f[2] is None), None) or next(filter(None, forms), None)
            if form is None:
                continue
            if form[2] is None or self._rule.op not in (Op.Sum, Op.Average):
                dense.setdefault(form[0], []).append((index, form[1]))
            else:
                rows = {rank: other[2] for rank, other in zip(offers, forms) if other}
                results[index] = self._gather_rows(transport, self.items[index], form, rows)
        for type_name, members in dense.items():
            for (index, _), result in zip(members, self._reduce(transport, np.dtype(type_name), members)):
                results[index] = result
        return results

    def _reduce(self, transport: Any, dtype: Any, members: Sequence[tuple[int, tuple[int, ...]]]) -> list[Any]:
        sources = [item.dense() if type(item) is Rows else item for item in (self.items[i] for i, _ in members)]
        if self._in_place:
            targets = [np.empty(shape, dtype) if own is None else own for own, (_, shape) in zip(sources, members)]
        else:
            targets = buffers.allocate(dtype, [shape for _, shape in members])
        if self._rule.op != Op.Adasum:
            reduction.reduce_into(transport, sources, targets, self._rule)
            return targets
        for source, target in zip(sources, targets):
            mine = np.zeros_like(target) if source is None else source
            vectors = _gather(transport, mine.reshape(1, -1), [1] * transport.size)
            factor = self._rule.prescale * self._rule.postscale
            target[...] = (reduction.adasum(list(vectors)) * factor).reshape(target.shape)
        return targets

    def _gather_rows(self, transport: Any, mine: Rows | None, form: Any, rows: Mapping[int, int]) -> Rows:
        type_name, shape, _ = form
        mine = mine or Rows(np.empty(0, np.int64), np.empty((0, *shape[1:]), type_name), shape)
        counts = [rows.get(rank, 0) for rank in range(transport.size)]
        values = _gather(transport, mine.values, counts)
        reduction.scale(values, self._rule.prescale, values)
        reduction.finish(values, self._rule, transport.size)
        return Rows(_gather(transport, mine.indices.astype(np.int64, copy=False), counts), values, shape)


class Allgather(Operation):
    """Gives, for each item, all ranks' rows, and how many came from each."""

    kind = "allgather"
    rows_may_differ = True

    def __init__(self, items: Sequence[Any]) -> None:
        super().__init__([np.atleast_1d(item) for item in items])

    def run(self, transport: Any, offers: Offers) -> list[tuple[Any, list[int]]]:
        counts = [[offer[1][index][1][0] for offer in offers.values()] for index in range(len(self.items))]
        return [(_gather(transport, item, rows), rows) for item, rows in zip(self.items, counts)]


class Gather(Operation):
    """Gives the root all ranks' rows, and the others none."""

    kind = "gather"
    rows_may_differ = True

    def __init__(self, item: Any, root: int, size: int) -> None:
        super().__init__([item], checked_root(root, size))

    def run(self, transport: Any, offers: Offers) -> Any:
        item, root = self.items[0], self.offer[0]
        received = [offer[1][0][1][0] * (transport.rank == root) for offer in offers.values()]
        return _exchange(transport, item, [len(item) * (rank == root) for rank in offers], received)


class Broadcast(Operation):
    kind = "broadcast"

    def __init__(self, items: Sequence[Any], root: int, size: int, *, in_place: bool = False) -> None:
        root = checked_root(root, size)
        super().__init__(items if in_place else [np.array(item, order="C") for item in items], root)

    def run(self, transport: Any, offers: Offers) -> list[Any]:
        for item in self.items:
            transport.broadcast(item, self.offer[0])
        return self.items


class Alltoall(Operation):
    """Gives the rows received, and how many came from each rank."""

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
        super().__init__([item], None, tuple(splits.tolist()))

    def run(self, transport: Any, offers: Offers) -> tuple[Any, list[int]]:
        sent, received = self.offer[2], [offer[2][transport.rank] for offer in offers.values()]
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
        size, results = transport.size, []
        for item in self.items:
            shares = [len(item) // size + (rank < len(item) % size) for rank in range(size)]
            parts = _exchange(transport, item, shares, [shares[transport.rank]] * size)
            reduction.scale(parts, self._rule.prescale, parts)
            results.append(functools.reduce(self._rule.combine, np.split(parts, size)))
            reduction.finish(results[-1], self._rule, size)
        return results


class Objects(Operation):
    """Gives a list of every rank's object, or with a `root`, that rank's alone."""

    def __init__(self, value: Any, root: int | None, rank: int, dumps: Callable[[Any], bytes]) -> None:
        self.kind = "allgather_object" if root is None else "broadcast_object"
        self._data = np.frombuffer(dumps(value) if root in (None, rank) else b"", np.uint8)
        super().__init__([], root, len(self._data))

    def run(self, transport: Any, offers: Offers) -> Callable[[], list[Any]]:
        sizes = [offer[2] for offer in offers.values()]
        pieces = np.split(_gather(transport, self._data, sizes), np.cumsum(sizes)[:-1])
        return lambda: [pickle.loads(piece) for piece in pieces if piece.size]  # the caller's thread takes the risk


class Custom(Operation):
    """Lends the transport to `action`, on all ranks at once, for the price of one meeting. With none, a barrier."""

    def __init__(self, kind: str, action: Callable[[Any], Any] = lambda _: None) -> None:
        super().__init__([])
        self.kind = kind
        self._action = action

    def run(self, transport: Any, offers: Offers) -> Any:
        return self._action(transport)

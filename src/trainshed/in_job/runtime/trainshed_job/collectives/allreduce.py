"""The allreduce, of dense and sparse items. `operations` explains items, forms and offers."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from trainshed_job.collectives import buffers, reduction
from trainshed_job.collectives.errors import require_agreement
from trainshed_job.collectives.operations import Offers, Operation, Rows, distinct_forms, gather_rows
from trainshed_job.collectives.reduction import Op, Rule


class Allreduce(Operation):
    """Gives every rank each item, reduced over the ranks by a `Rule`.

    Items are arrays, `Rows` or None. None counts as zeros, and stays None if every rank has it.

    The result is sparse where no rank's item is dense. With `in_place`, dense items are overwritten.
    """

    kind = "allreduce"

    def __init__(self, items: Sequence[Any], rule: Rule, *, in_place: bool = False) -> None:
        super().__init__(items, _setting(rule))
        self._rule = rule
        self._in_place = in_place

    @staticmethod
    def offer_for(forms: Sequence[Any], rule: Rule) -> Any:
        """The offer of an allreduce of items that have these forms."""
        return _setting(rule), tuple(forms), None

    @classmethod
    def standing_in(cls, offer: Any) -> Allreduce:
        """The operation by which a rank that has called join() contributes zeros to another rank's offer."""
        (op, prescale, postscale), forms, _ = offer
        return cls([None] * len(forms), Rule(Op(op), prescale, postscale))

    def check(self, offers: Offers, size: int) -> None:
        """Raise unless the offers fit together. Sums and averages go on without the ranks that have joined."""
        rules = {rank: Rule(Op(op), prescale, postscale) for rank, ((op, prescale, postscale), _, _) in offers.items()}
        require_agreement("the reduction", {rank: str(rule) for rank, rule in rules.items()})
        if self._rule.op in (Op.Sum, Op.Average, Op.Adasum):
            self._check_forms(offers)
        else:
            super().check(offers, size)

    def run(self, transport: Any, offers: Offers) -> list[Any]:
        results: list[Any] = [None] * len(self.items)
        dense: dict[str, list[tuple[int, tuple[int, ...]]]] = {}  # for each type, its items' indexes and shapes
        for index, variants in enumerate(zip(*distinct_forms(offers))):
            form = _densest(variants)
            if form is None:
                continue
            type_name, shape, is_sparse = form
            if is_sparse and self._rule.op in (Op.Sum, Op.Average):
                results[index] = self._sum_sparse(transport, self.items[index], form)
            else:
                dense.setdefault(type_name, []).append((index, shape))
        for type_name, members in dense.items():
            for (index, _), result in zip(members, self._reduce(transport, np.dtype(type_name), members)):
                results[index] = result
        return results

    def _reduce(self, transport: Any, dtype: Any, members: Sequence[tuple[int, tuple[int, ...]]]) -> list[Any]:
        """Reduce the items of one type together, as dense arrays. `members` has the index and shape of each."""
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
            vectors = gather_rows(transport, mine.reshape(1, -1), [1] * transport.size)
            factor = self._rule.prescale * self._rule.postscale
            target[...] = (reduction.adasum(list(vectors)) * factor).reshape(target.shape)
        return targets

    def _sum_sparse(self, transport: Any, mine: Rows | None, form: Any) -> Rows:
        """Sum or average a sparse item by gathering all ranks' rows.

        Their number is no part of the offers, which would then differ in every step.
        """
        type_name, shape, _ = form
        mine = mine or Rows(np.empty(0, np.int64), np.empty((0, *shape[1:]), type_name), shape)
        counts = [count for count, _ in transport.meet(len(mine.indices), 0)]
        values = gather_rows(transport, mine.values, counts)
        reduction.scale(values, self._rule.prescale, values)
        reduction.finish(values, self._rule, transport.size)
        return Rows(gather_rows(transport, mine.indices.astype(np.int64, copy=False), counts), values, shape)


def _setting(rule: Rule) -> tuple[int, float, float]:
    """A rule as the setting of an offer."""
    return int(rule.op), rule.prescale, rule.postscale


def _densest(forms: Sequence[Any]) -> Any:
    """Of the ranks' forms of one item, a dense one; failing that, a sparse one; failing that, None."""
    sparse = None
    for form in forms:
        if form is None:
            continue
        _, _, is_sparse = form
        if not is_sparse:
            return form
        sparse = sparse or form
    return sparse

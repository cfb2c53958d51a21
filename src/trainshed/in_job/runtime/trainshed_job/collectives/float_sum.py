"""The allreduce of a training step, with all that stays the same from step to step worked out once.

Between two steps the processor's caches lose the interpreter, so each line of Python for each tensor counts.
"""

from __future__ import annotations

import ctypes
import itertools
import math
from typing import Any, Sequence

import numpy as np

from trainshed_job.collectives import reduction
from trainshed_job.collectives.allreduce import Allreduce
from trainshed_job.collectives.operations import Offers
from trainshed_job.collectives.reduction import Rule


class Plan:
    """What is known beforehand of a sum or an average of dense float32 arrays of these shapes, over `size` ranks."""

    def __init__(self, shapes: Sequence[Sequence[int]], rule: Rule, size: int, labels: Sequence[str] | None) -> None:
        self.rule = rule
        self.labels = labels
        self.factors = reduction.factors_of(rule, size, np.dtype(np.float32))
        self.counts = [math.prod(shape) for shape in shapes]
        self.ends = (ctypes.c_int64 * len(shapes))(*itertools.accumulate(self.counts))
        self.address_list = ctypes.c_void_p * len(shapes)  # the type of a C array with an address for each array
        self.offer = Allreduce.offer_for([("float32", tuple(shape), False) for shape in shapes], rule)
        self.announcements: dict[str | None, bytes] = {}  # by the operation's name


class FloatSum(Allreduce):
    """An `Allreduce` by a plan, which matches an ordinary one on another rank. It has no result but its targets.

    `sources` and `targets` are each the address of one of the plan's `address_list`. A target may be its source.
    `owner` is whatever must stay alive for those addresses to be valid.
    """

    def __init__(self, plan: Plan, sources: int, targets: int, owner: object = None) -> None:
        self.offer = plan.offer
        self.labels = plan.labels
        self._rule = plan.rule
        self._plan = plan
        self._sources = sources
        self._targets = targets
        self._owner = owner

    def announcement(self, name: str | None) -> bytes:
        known = self._plan.announcements
        if name not in known:
            known[name] = super().announcement(name)
        return known[name]

    def run(self, transport: Any, offers: Offers) -> list[Any]:
        plan = self._plan
        if transport.sums_floats:
            transport.sum_floats(self._sources, self._targets, plan.ends, plan.factors)
        else:
            reduction.reduce_into(transport, self._arrays(self._sources), self._arrays(self._targets), plan.rule)
        return []

    def _arrays(self, addresses: int) -> list[Any]:
        """Flat NumPy arrays on the memory that a list of addresses names."""
        return [
            np.frombuffer((ctypes.c_float * count).from_address(address or 0), np.float32)
            for address, count in zip(self._plan.address_list.from_address(addresses), self._plan.counts)
        ]

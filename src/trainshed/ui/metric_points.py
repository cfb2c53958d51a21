"""The points of a metric's curves: each rank's values, numbered through the attempts and thinned on their own."""

import math
from collections.abc import Sequence
from itertools import pairwise

from trainshed.store.metrics import RankValues

_FEWEST_POINTS = 4  # the first, the lowest, the highest and the last

Point = tuple[float, float]  # a value's number, and the value


def attempt_starts(metric: RankValues) -> dict[int, int]:
    """The number of each attempt's first value. It is the same for all ranks, though some got further than others."""
    lengths: dict[int, int] = {}
    for (attempt, _), values in metric.values.items():
        lengths[attempt] = max(lengths.get(attempt, 0), len(values))
    starts = {}
    start = 1
    for attempt in sorted(lengths):
        starts[attempt] = start
        start += lengths[attempt]
    return starts


def border_before(start: int) -> float:
    """Where an attempt with this first number meets the one before it."""
    return start - 0.5


def rank_points(metric: RankValues, rank: int, most: int) -> list[Point]:
    """About `most` of a rank's values at most. A NaN between two attempts breaks the curve there."""
    by_start = {start: metric.values.get((attempt, rank), ()) for attempt, start in attempt_starts(metric).items()}
    total = sum(len(values) for values in by_start.values())
    points: list[Point] = []
    for start, values in by_start.items():
        if not values:
            continue
        if points:
            points.append((border_before(start), math.nan))
        share = max(_FEWEST_POINTS, most * len(values) // total)
        points += [(start + index, values[index]) for index in _kept_indexes(values, share)]
    return points


def _kept_indexes(values: Sequence[float], most: int) -> Sequence[int]:
    """The first and the last value, and the extremes of each stretch between them, so that no spike is lost."""
    if len(values) <= most:
        return range(len(values))
    last = len(values) - 1
    stretches = (most - 2) // 2
    edges = [1 + (last - 1) * number // stretches for number in range(stretches + 1)]
    kept = [0]
    for start, end in pairwise(edges):
        kept += [start + index for index in _extremes(values[start:end])]
    return [*kept, last]


def _extremes(values: Sequence[float]) -> list[int]:
    """Where the lowest and the highest finite value are, in order. If there is none, any one stands for the gap."""
    finite = values if math.isfinite(sum(values)) else [value for value in values if math.isfinite(value)]
    if not finite:
        return [0]
    return sorted({values.index(min(finite)), values.index(max(finite))})

"""Numbering and thinning the values of a metric's ranks."""

import math

from hypothesis import given
from hypothesis import strategies as st

from trainshed.store.metrics import RankValues
from trainshed.ui.metric_points import rank_points


@given(st.lists(st.floats(), min_size=1, max_size=200), st.integers(4, 30))
def test_thinning_keeps_both_ends_and_the_extremes_in_their_places(values, most):
    points = rank_points(RankValues({(1, 0): values, (1, 1): [1e9] * 300}, 1), 0, most)
    numbers = [number for number, _ in points]
    assert len(points) <= most
    assert numbers == sorted(set(numbers))
    assert (numbers[0], numbers[-1]) == (1, len(values))
    assert all(value is values[number - 1] for number, value in points)
    finite = [value for value in values if math.isfinite(value)]
    if finite:
        assert {min(finite), max(finite)} <= {value for _, value in points}


def test_an_attempt_starts_at_one_number_for_all_ranks():
    metric = RankValues({(1, 0): [5, 4, 3], (1, 1): [6], (3, 1): [2, 1], (3, 2): [7]}, 1)
    points = [[(x, y) for x, y in rank_points(metric, rank, 100) if not math.isnan(y)] for rank in range(3)]
    assert points == [[(1, 5), (2, 4), (3, 3)], [(1, 6), (4, 2), (5, 1)], [(4, 7)]]

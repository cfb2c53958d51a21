"""The loops of a sharded table's step: compiled, and in NumPy for machines that have no such library."""

import sys

import numpy as np
import pytest

from trainshed_job.embeddings import kernels
from trainshed_job.embeddings.layout import Layout

WIDTHS = (1, 15, 16, 37)  # around that of a cache line

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the library is built only for Linux")


@pytest.fixture(params=[pytest.param("compiled", marks=on_linux), "numpy"])
def either_form(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(kernels, "library", None)
    else:
        assert kernels.library


def random_rows(count, width):
    return np.random.default_rng(count).standard_normal((count, width), np.float32)


@pytest.mark.usefixtures("either_form")
class TestEitherForm:
    @pytest.mark.parametrize(("rows", "ranks"), [(1, 3), (1000, 3), (1025, 2), (2**40, 7)])
    def test_keys_are_those_of_the_layout(self, rows, ranks):
        layout = Layout(rows, ranks)
        ids = np.random.default_rng(0).integers(rows, size=(50, 4))[::2, 1:]
        assert kernels.find_keys(ids, layout).tolist() == layout.keys(ids).ravel().tolist()
        for outside in (np.array([0, -1], np.int8), np.array([rows]), np.array([2**63], np.uint64)):
            assert kernels.find_keys(outside, layout) is None

    @pytest.mark.parametrize("count", [0, 1, 3000])
    @pytest.mark.parametrize("bits", [0, 11, 12, 23, 63])  # the sort takes a pass for each 11
    def test_groups_are_sorted_and_keep_their_users_in_order(self, count, bits):
        generator = np.random.default_rng(0)
        keys = generator.choice(generator.integers(2**bits, size=500), count)
        distinct, places, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        expected = distinct, places, keys.argsort(kind="stable"), sizes.cumsum() - sizes
        assert [array.tolist() for array in kernels.group(keys)] == [array.tolist() for array in expected]

    @pytest.mark.parametrize("width", WIDTHS)
    def test_rows_are_taken_and_changed_to_the_bit(self, width):
        array = random_rows(100, width)
        places = np.arange(99, 0, -3)
        taken = np.empty((len(places), width), np.float32)
        kernels.take_rows(array, places, taken)
        np.testing.assert_array_equal(taken, array[places])
        change = random_rows(len(places), width)
        expected = array.copy()
        expected[places] += change * np.float32(-0.3)
        kernels.add_rows(array, places, change, -0.3)
        np.testing.assert_array_equal(array, expected)
        assert kernels.sum_squares(array) == pytest.approx(np.square(array, dtype=np.float64).sum(), rel=1e-12)

    def test_a_change_that_does_not_fit_changes_nothing(self):
        array = np.zeros((3, 2), np.float32)
        with pytest.raises(IndexError):
            kernels.add_rows(array, np.array([0, 3]), np.ones((2, 2)), 1)
        with pytest.raises(ValueError, match="2 rows of 2"):
            kernels.add_rows(array, np.array([0, 1]), np.ones((2, 3)), 1)
        assert not array.any()

    def test_parts_are_summed_by_key_and_an_overflow_is_kept(self):
        parts = [([1, 5], [2, np.inf]), ([], []), ([0, 1, 5], [4, 6, -np.inf])]
        keys, total = kernels.summed([(np.array(k, np.int64), np.float32(rows)[:, None]) for k, rows in parts], 0.5)
        assert keys.tolist() == [0, 1, 5]
        np.testing.assert_array_equal(total[:, 0], [2, 4, np.nan])


@on_linux
@pytest.mark.parametrize("width", WIDTHS)
def test_the_gradients_of_a_row_add_up_in_the_order_of_the_batch(width):
    places = np.random.default_rng(0).integers(9, size=(20, 5))
    gradient = random_rows(100, width).reshape(20, 5, width)
    expected = np.zeros((9, width), np.float32)
    np.add.at(expected, places, gradient)
    np.testing.assert_array_equal(kernels.sum_by_place(gradient, places, 9), expected)

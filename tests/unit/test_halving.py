"""The allreduce between hosts, on threads that stand for ranks."""

import math
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from trainshed_job.collectives.halving import Circle


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 13])
@pytest.mark.parametrize("length", [2, 1000, 1560])
def test_any_number_of_ranks_send_a_rings_bytes_in_logarithmic_rounds(size, length):
    ranks = range(10, 10 + 3 * size, 3)
    links = {(sender, receiver): queue.SimpleQueue() for sender in ranks for receiver in ranks}
    data = np.random.default_rng(0).integers(1000, size=(size, length))

    def take_part(rank, array):
        sent_counts = []

        def exchange(sent, receiver, received, sender):
            sent_counts.append(sum(map(len, sent)))
            links[rank, receiver].put([part.copy() for part in sent])
            for part, arrived in zip(received, links[sender, rank].get(timeout=60), strict=True):
                assert len(part) == len(arrived)
                part[:] = arrived

        circle = Circle(ranks, rank, exchange)
        circle.reduce_scatter(array, np.empty_like(array), np.add)
        circle.allgather(array)
        return array, sent_counts

    with ThreadPoolExecutor(size) as threads:
        for total, sent_counts in threads.map(take_part, ranks, data.copy()):
            assert total.tolist() == data.sum(0).tolist()
            assert len(sent_counts) == 2 * math.ceil(math.log2(size))
            assert sum(sent_counts) <= 2 * (size - 1) * math.ceil(length / size)

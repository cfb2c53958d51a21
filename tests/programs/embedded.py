"""What the checks of sharded embeddings share."""

import numpy as np

ROWS = 1500
WIDTH = 4
STEPS = 5
BATCH = 6  # of all ranks together


def batches():
    """Each step's ids and targets. The ids come from both ends of the table, and repeat within and across ranks."""
    generator = np.random.default_rng(0)
    ids = generator.choice([0, 1, 2, 3, 4, 1023, 1024, 1025, ROWS - 1], (STEPS, BATCH, 3))
    return list(zip(ids, generator.normal(size=(STEPS, BATCH, 1)).astype(np.float32)))


def share(array, rank, size):
    """One rank's part of a batch."""
    return np.split(array, size)[rank]

"""What the checks of sharded embeddings share."""

import numpy as np

ROWS, WIDTH, STEPS, BATCH = 1500, 4, 5, 6  # the batch is that of all ranks together


def batches():
    """Ids that repeat within a rank and across ranks, from both ends of the table, and targets."""
    chance = np.random.default_rng(0)
    ids = chance.choice([0, 1, 2, 3, 4, 1023, 1024, 1025, ROWS - 1], (STEPS, BATCH, 3))
    return list(zip(ids, chance.normal(size=(STEPS, BATCH, 1)).astype(np.float32)))


def share(array, rank, size):
    return np.split(array, size)[rank]

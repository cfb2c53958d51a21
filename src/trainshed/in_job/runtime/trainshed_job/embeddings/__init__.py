"""Embedding tables whose rows are split over the ranks. The layers are in `.keras` and `.torch`.

`table` is the framework-neutral core. `layout` says which rank holds a row, and defines lanes, keys and places.
`exchange` moves rows and gradients between the ranks, and `kernels` has the loops over them. `checkpoints` saves each
rank's share by itself; `whole` and `sharing` let the frameworks save and load whole arrays.
"""

from trainshed_job.embeddings.checkpoints import CheckpointError
from trainshed_job.embeddings.optimizers import SGD, Adagrad, Adam
from trainshed_job.embeddings.table import Table

__all__ = ["SGD", "Adagrad", "Adam", "CheckpointError", "Table"]

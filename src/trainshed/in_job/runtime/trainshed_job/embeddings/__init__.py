"""Embedding tables whose rows are split over the ranks. The layers are in `.keras` and `.torch`."""

from trainshed_job.embeddings.checkpoints import CheckpointError
from trainshed_job.embeddings.optimizers import SGD, Adagrad, Adam
from trainshed_job.embeddings.table import Table

__all__ = ["SGD", "Adagrad", "Adam", "CheckpointError", "Table"]

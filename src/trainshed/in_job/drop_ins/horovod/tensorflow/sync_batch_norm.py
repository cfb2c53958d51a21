"""Batch normalisation over the batches of all ranks."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from horovod.common import basics
from horovod.tensorflow.mpi_ops import grouped_allreduce

_Base: Any = tf.keras.layers.BatchNormalization


class SyncBatchNormalization(_Base):
    """Keras's `BatchNormalization`, with the mean and variance of all ranks' batches."""

    def __init__(self, **options: Any) -> None:
        if options.pop("fused", None):
            raise ValueError("SyncBatchNormalization cannot be fused.")
        if hasattr(_Base, "_fused_batch_norm"):  # Keras 2
            options["fused"] = False
        super().__init__(**options)

    def _moments(self, inputs: Any, *args: Any, keep_dims: bool = False, **kwargs: Any) -> tuple[Any, Any]:
        """The mean and variance over all ranks. Keras 3 passes a mask; Keras 2 the axes, `keep_dims` and a mask."""
        if hasattr(self, "_reduction_axes"):
            axes = self._reduction_axes
            mask = args[0] if args else kwargs.get("mask")
        else:
            axes = args[0]
            mask = kwargs.get("mask")
        weights = tf.ones_like(inputs)
        if mask is not None:
            weights *= tf.cast(mask, inputs.dtype)[..., None]

        def totals(*tensors: Any) -> list[Any]:
            return grouped_allreduce([tf.reduce_sum(t, axes, keepdims=True) for t in tensors], op=basics.Sum)

        count, total = totals(weights, weights * inputs)
        mean = total / count
        variance = totals(weights * tf.square(inputs - mean))[0] / count
        return (mean, variance) if keep_dims else (tf.squeeze(mean, axes), tf.squeeze(variance, axes))

"""Sending TensorFlow's floats as half floats."""

import tensorflow as tf

from horovod.common.compression import Compressor, compressions

__all__ = ["Compression", "Compressor"]

Compression = compressions(lambda tensor: tensor.dtype.is_floating, tf.cast, tf.float16)

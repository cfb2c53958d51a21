"""`hvd.Compression` for TensorFlow's tensors."""

import tensorflow as tf

from horovod.common.compression import Compressor, compressions

__all__ = ["Compression", "Compressor"]

Compression = compressions(lambda tensor: tensor.dtype.is_floating, tf.cast, tf.float16)

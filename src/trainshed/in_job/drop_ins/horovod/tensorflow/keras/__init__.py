"""Horovod for Keras 2 and 3, on TensorFlow."""

import tensorflow as tf

from horovod.common.basics import *
from horovod.tensorflow import Compression, allgather_object, broadcast_object, init, saving
from horovod.tensorflow.keras import callbacks, elastic
from horovod.tensorflow.keras.functions import (
    allgather,
    allreduce,
    broadcast,
    broadcast_global_variables,
    load_model,
    reducescatter,
)
from horovod.tensorflow.keras.optimizer import DistributedOptimizer, PartialDistributedOptimizer

saving.lock_calls(tf.keras.Model, "save", "save_weights", "export")
saving.lock_calls(tf.keras.models, "save_model")

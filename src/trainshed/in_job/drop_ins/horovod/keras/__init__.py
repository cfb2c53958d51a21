"""Keras is TensorFlow's Keras, so this is the same face."""

from horovod.tensorflow.keras import *

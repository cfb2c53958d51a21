"""Elastic training, under its other name."""

from horovod.tensorflow.keras.elastic import *  # noqa: F403

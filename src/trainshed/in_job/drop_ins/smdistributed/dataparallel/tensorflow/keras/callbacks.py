"""The callbacks, under their other name."""

from horovod.tensorflow.keras.callbacks import *  # noqa: F403

"""Horovod's Keras callbacks, under smdistributed's name for them."""

from horovod.tensorflow.keras.callbacks import *  # noqa: F403

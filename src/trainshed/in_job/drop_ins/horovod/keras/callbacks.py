"""`horovod.tensorflow.keras.callbacks` under its other name."""

from horovod.tensorflow.keras.callbacks import *  # noqa: F403

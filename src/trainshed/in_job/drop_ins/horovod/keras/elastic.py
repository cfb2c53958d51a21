"""`horovod.tensorflow.keras.elastic` under its other name."""

from horovod.tensorflow.keras.elastic import *  # noqa: F403

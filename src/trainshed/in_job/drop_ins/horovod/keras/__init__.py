"""`horovod.tensorflow.keras` under its other name, since Keras is TensorFlow's Keras."""

from horovod.tensorflow.keras import *

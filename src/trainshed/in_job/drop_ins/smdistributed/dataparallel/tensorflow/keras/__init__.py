"""SageMaker's data-parallel API for Keras, which scripts import in place of Horovod's."""

from horovod.tensorflow.keras import *
from smdistributed.dataparallel.tensorflow import ReduceOp, broadcast_variables, oob_allreduce

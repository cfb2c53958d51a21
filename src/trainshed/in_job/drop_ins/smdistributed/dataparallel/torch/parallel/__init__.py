"""The older API's model wrapper."""

from smdistributed.dataparallel.torch.parallel.distributed import DistributedDataParallel

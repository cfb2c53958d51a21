"""Whether tensors on a GPU go through the framework's NCCL."""

import os

IS_FORCED = os.environ.get("TRAINSHED_NCCL") == "force"  # the same way on a CPU, which is how it is tested


def uses_nccl() -> bool:
    """NCCL refuses two ranks on one GPU."""
    has_own_gpu = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1")) <= int(os.environ.get("SM_NUM_GPUS", "0"))
    return IS_FORCED or (has_own_gpu and os.environ.get("TRAINSHED_NCCL") != "off")

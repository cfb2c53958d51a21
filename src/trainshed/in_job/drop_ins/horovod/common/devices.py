"""Whether tensors on a GPU go through the framework's NCCL."""

import os

# Takes NCCL's code path on a CPU too, which is how that path is tested.
IS_FORCED = os.environ.get("TRAINSHED_NCCL") == "force"


def uses_nccl() -> bool:
    """Whether NCCL may be used: it is not switched off, and each rank has its own GPU, as NCCL demands."""
    has_own_gpu = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1")) <= int(os.environ.get("SM_NUM_GPUS", "0"))
    return IS_FORCED or (has_own_gpu and os.environ.get("TRAINSHED_NCCL") != "off")

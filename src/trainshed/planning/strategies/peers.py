"""Strategies in which all ranks are peers."""

import json

from trainshed.planning.strategies.slots import Slot, Strategy


def _ranks(slot: Slot) -> dict[str, object]:
    """The variables that `torch.distributed` reads. Scripts started by MPI often use it too."""
    return {
        "RANK": slot.rank,
        "LOCAL_RANK": slot.local_rank,
        "WORLD_SIZE": slot.world_size,
        "LOCAL_WORLD_SIZE": slot.per_host,
        "MASTER_ADDR": slot.hosts[0].reachable_as,
        "MASTER_PORT": slot.hosts[0].free_ports[0],
    }


def _torchrun(slot: Slot) -> dict[str, object]:
    """The variables that torchrun would set."""
    return _ranks(slot) | {
        "GROUP_RANK": slot.host_index,
        "GROUP_WORLD_SIZE": len(slot.hosts),
        "ROLE_NAME": "default",
        "ROLE_RANK": slot.rank,
        "ROLE_WORLD_SIZE": slot.world_size,
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
    }


def _mpi(slot: Slot) -> dict[str, object]:
    """The variables that MPICH needs, and those of Open MPI, which SageMaker runs and so scripts read."""
    return _ranks(slot) | {
        "PMI_RANK": slot.rank,
        "PMI_SIZE": slot.world_size,
        "MPI_LOCALRANKID": slot.local_rank,
        "MPI_LOCALNRANKS": slot.per_host,
        "OMPI_COMM_WORLD_RANK": slot.rank,
        "OMPI_COMM_WORLD_SIZE": slot.world_size,
        "OMPI_COMM_WORLD_LOCAL_RANK": slot.local_rank,
        "OMPI_COMM_WORLD_LOCAL_SIZE": slot.per_host,
        "OMPI_COMM_WORLD_NODE_RANK": slot.local_rank,
        "MPI4PY_RC_FINALIZE": 0,  # it would wait for all ranks, even in one that has failed; see `mpi_exit`
        "TRAINSHED_DEPARTED": slot.host.departed_folder,
    }


def _multi_worker_mirrored(slot: Slot) -> dict[str, object]:
    """The variables of a TensorFlow cluster that has only workers."""
    workers = [f"{host.reachable_as}:{port}" for host in slot.hosts for port in host.free_ports[: slot.per_host]]
    config = {"cluster": {"worker": workers}, "environment": "cloud", "task": {"index": slot.rank, "type": "worker"}}
    return {"TF_CONFIG": json.dumps(config)} | slot.own_gpus


STRATEGIES: dict[str | None, Strategy] = {
    None: Strategy(lambda _: {}),
    "mpi": Strategy(_mpi, "sagemaker_mpi_enabled", uses_mpi=True, rank_per_gpu=True),
    "smdistributed": Strategy(_mpi, "sagemaker_distributed_dataparallel_enabled", uses_mpi=True, rank_per_gpu=True),
    "torch_distributed": Strategy(_torchrun, "sagemaker_torch_distributed_enabled", rank_per_gpu=True),
    "multi_worker_mirrored": Strategy(_multi_worker_mirrored, "sagemaker_multi_worker_mirrored_strategy_enabled"),
}

"""From hosts to processes. A strategy is arithmetic: it starts nothing and knows no engine."""

import json
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trainshed.vocabulary.errors import InputError, did_you_mean
from trainshed.vocabulary.plan import Host, Process
from trainshed.vocabulary.spec import JobSpec

_PLACEHOLDER = re.compile(r"\{(\{[a-z_]+\})\}|\{([a-z_]+)\}")


class Slot(NamedTuple):
    """The place of one rank. Ranks fill one host before the next."""

    hosts: Sequence[Host]
    per_host: int
    rank: int

    @property
    def world_size(self) -> int:
        return len(self.hosts) * self.per_host

    @property
    def host_index(self) -> int:
        return self.rank // self.per_host

    @property
    def local_rank(self) -> int:
        return self.rank % self.per_host

    @property
    def host(self) -> Host:
        return self.hosts[self.host_index]


class Strategy(NamedTuple):
    variables: Callable[[Slot], dict[str, object]]
    switch: str | None = None  # the hyperparameter by which the SDK turns it on
    uses_mpi: bool = False
    rank_per_gpu: bool = False  # otherwise the default is one process a host


def _ranks(slot: Slot) -> dict[str, object]:
    """What `torch.distributed` reads. Scripts started by MPI often use it too."""
    return {
        "RANK": slot.rank,
        "LOCAL_RANK": slot.local_rank,
        "WORLD_SIZE": slot.world_size,
        "LOCAL_WORLD_SIZE": slot.per_host,
        "MASTER_ADDR": slot.hosts[0].reachable_as,
        "MASTER_PORT": slot.hosts[0].free_ports[0],
    }


def _torchrun(slot: Slot) -> dict[str, object]:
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
    workers = [f"{host.reachable_as}:{port}" for host in slot.hosts for port in host.free_ports]
    config = {"cluster": {"worker": workers}, "environment": "cloud", "task": {"index": slot.rank, "type": "worker"}}
    # Each worker takes every GPU that it sees.
    return {
        "TF_CONFIG": json.dumps(config),
        "CUDA_VISIBLE_DEVICES": ",".join(slot.host.gpus[slot.local_rank :: slot.per_host]),
    }


STRATEGIES: dict[str | None, Strategy] = {
    None: Strategy(lambda _: {}),
    "mpi": Strategy(_mpi, "sagemaker_mpi_enabled", uses_mpi=True, rank_per_gpu=True),
    "smdistributed": Strategy(_mpi, "sagemaker_distributed_dataparallel_enabled", uses_mpi=True, rank_per_gpu=True),
    "torch_distributed": Strategy(_torchrun, "sagemaker_torch_distributed_enabled", rank_per_gpu=True),
    "multi_worker_mirrored": Strategy(_multi_worker_mirrored, "sagemaker_multi_worker_mirrored_strategy_enabled"),
}


def processes_per_host(spec: JobSpec, gpus: int) -> int:
    return spec.processes_per_host or (gpus if STRATEGIES[spec.distribution].rank_per_gpu else 0) or 1


def framework_parameters(spec: JobSpec) -> dict[str, object]:
    """The reserved hyperparameters that the SDK would add."""
    strategy = STRATEGIES[spec.distribution]
    parameters: dict[str, object] = {strategy.switch: True} if strategy.switch else {}
    if spec.distribution == "mpi" and spec.processes_per_host:
        parameters["sagemaker_mpi_num_of_processes_per_host"] = spec.processes_per_host
    return parameters


def place(spec: JobSpec, command: Sequence[str], hosts: Sequence[Host]) -> dict[str, list[Process]]:
    """The processes of each host."""
    strategy = STRATEGIES[spec.distribution]
    per_host = processes_per_host(spec, len(hosts[0].gpus))
    placed: dict[str, list[Process]] = {host.name: [] for host in hosts}
    for slot in (Slot(hosts, per_host, rank) for rank in range(len(hosts) * per_host)):
        args = fill_placeholders(spec.args, rank=slot.rank, world_size=slot.world_size, host=slot.host.name)
        variables = {name: str(value) for name, value in strategy.variables(slot).items()}
        placed[slot.host.name].append(Process(slot.rank, [*command, *args], variables, uses_mpi=strategy.uses_mpi))
    return placed


def escape_placeholders(arg: str) -> str:
    """The form of `arg` that `fill_placeholders` turns back into it."""
    return re.sub(r"\{[a-z_]+\}", r"{\g<0>}", arg)


def fill_placeholders(args: Sequence[str], **values: object) -> list[str]:
    """Replace `{rank}` and its like. `{{rank}}` gives the text itself, and other braces mean nothing."""

    def replacement(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if not escaped and name not in values:
            known = [f"{{{key}}}" for key in values]
            raise InputError(
                f"Unknown placeholder {match[0]} in args; this job has {', '.join(known)}."
                f"{did_you_mean(match[0], known)} To pass the text itself, write {{{match[0]}}}."
            )
        return escaped or str(values[name])

    return [_PLACEHOLDER.sub(replacement, arg) for arg in args]

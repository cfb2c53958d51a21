"""Strategies with parameter servers.

A host's ports go first to its ranks, then to a chief or scheduler, then to its servers.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from trainshed.core.plan import Host
from trainshed.planning.strategies.slots import Server, Slot, Strategy

CLUSTER_FILE = "input/config/cluster.json"

_SWITCH = "sagemaker_parameter_server_enabled"
_TENSORFLOW_SERVER = ["python", "-m", "trainshed_job.tensorflow_server"]
_MXNET_SERVER = ["python", "-c", "import mxnet"]  # in any role but a worker's, the import serves
_NO_GPU: dict[str, object] = {"CUDA_VISIBLE_DEVICES": ""}


class _Task(NamedTuple):
    """One member of a TensorFlow cluster."""

    host: Host
    port_index: int  # among the host's free ports

    @property
    def address(self) -> str:
        return f"{self.host.reachable_as}:{self.host.free_ports[self.port_index]}"


_Cluster = dict[str, list[_Task]]  # by kind: master, chief, worker or ps


def _worker_tasks(slot: Slot) -> list[_Task]:
    """One task for each rank."""
    return [_Task(host, local_rank) for host in slot.hosts for local_rank in range(slot.per_host)]


def _server_tasks(slot: Slot, count: int) -> list[_Task]:
    """The servers, dealt out to the hosts in turn."""
    tasks = []
    for index in range(count):
        turn, host_index = divmod(index, len(slot.hosts))
        tasks.append(_Task(slot.hosts[host_index], slot.per_host + 1 + turn))
    return tasks


def _addresses(cluster: _Cluster) -> dict[str, list[str]]:
    return {kind: [task.address for task in tasks] for kind, tasks in cluster.items()}


def _tf_config(cluster: _Cluster, kind: str, index: int) -> dict[str, object]:
    """The variables that tell a process which of the cluster's tasks it is."""
    config = {"cluster": _addresses(cluster), "environment": "cloud", "task": {"index": index, "type": kind}}
    hosts = dict.fromkeys(task.host.reachable_as for tasks in cluster.values() for task in tasks)
    return {"TF_CONFIG": json.dumps(config), "no_grpc_proxy": ",".join(hosts)}  # gRPC would obey http_proxy


def _parameter_servers(cluster: _Cluster) -> Iterator[Server]:
    for index, task in enumerate(cluster["ps"]):
        yield Server(task.host, f"ps-{index}", _TENSORFLOW_SERVER, _tf_config(cluster, "ps", index) | _NO_GPU)


# parameter_server: SageMaker's own layout. Each host has a server, and a lone host has no cluster at all.


def _sagemaker_cluster(slot: Slot) -> _Cluster:
    master, *workers = _worker_tasks(slot)
    return {"master": [master], "ps": _server_tasks(slot, len(slot.hosts)), "worker": workers}


def _sagemaker_variables(slot: Slot) -> dict[str, object]:
    if len(slot.hosts) == 1:
        return {}
    if slot.rank == 0:
        return _tf_config(_sagemaker_cluster(slot), "master", 0)
    return _tf_config(_sagemaker_cluster(slot), "worker", slot.rank - 1)


def _sagemaker_servers(slot: Slot) -> Iterator[Server]:
    if len(slot.hosts) > 1:
        yield from _parameter_servers(_sagemaker_cluster(slot))


# tf_cluster: every rank is a worker, and the job says how many servers there are.


def _plain_cluster(slot: Slot) -> _Cluster:
    return {"ps": _server_tasks(slot, slot.spec.servers or 1), "worker": _worker_tasks(slot)}


def _cluster_placeholders(slot: Slot) -> dict[str, object]:
    lists = {f"{kind}_hosts": ",".join(tasks) for kind, tasks in _addresses(_plain_cluster(slot)).items()}
    return {"cluster_file": f"{slot.host.root}/{CLUSTER_FILE}", **lists}


# tf_coordinator: the script runs once, as the chief, and the workers are servers too.


def _coordinated_cluster(slot: Slot) -> _Cluster:
    return {"chief": [_Task(slot.hosts[0], slot.per_host)], **_plain_cluster(slot)}


def _coordinated_variables(slot: Slot, kind: str) -> dict[str, object]:
    """The variables of the chief or of a worker.

    The chief counts its own GPUs to learn how many a worker has, so it shares the first worker's.
    """
    settings = {"GRPC_FAIL_FAST": "use_caller", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    return _tf_config(_coordinated_cluster(slot), kind, slot.rank) | slot.own_gpus | settings


def _coordinated_servers(slot: Slot) -> Iterator[Server]:
    yield from _parameter_servers(_coordinated_cluster(slot))
    for rank in range(slot.world_size):
        worker = slot._replace(rank=rank)
        yield Server(worker.host, f"worker-{rank}", _TENSORFLOW_SERVER, _coordinated_variables(worker, "worker"))


# parameter_server with MXNet: a scheduler on the first host, and a worker and a server on each.


def _mxnet_variables(slot: Slot, role: str, host: Host) -> dict[str, object]:
    first = slot.hosts[0]
    hyperparameters = slot.spec.hyperparameters
    return {
        "DMLC_ROLE": role,
        "DMLC_NUM_WORKER": len(slot.hosts),
        "DMLC_NUM_SERVER": len(slot.hosts),
        "DMLC_PS_ROOT_URI": first.address_in_job,
        "DMLC_PS_ROOT_PORT": hyperparameters.get("_ps_port", first.free_ports[slot.per_host]),
        "DMLC_NODE_HOST": host.address_in_job,  # it would listen on the machine's outer interface
        "PS_VERBOSE": hyperparameters.get("_ps_verbose", 0),
    }


def _mxnet_servers(slot: Slot) -> Iterator[Server]:
    yield Server(slot.hosts[0], "scheduler", _MXNET_SERVER, _mxnet_variables(slot, "scheduler", slot.hosts[0]))
    for index, host in enumerate(slot.hosts):
        yield Server(host, f"server-{index}", _MXNET_SERVER, _mxnet_variables(slot, "server", host))


MXNET = Strategy(lambda slot: _mxnet_variables(slot, "worker", slot.host), _SWITCH, servers=_mxnet_servers)
STRATEGIES: dict[str | None, Strategy] = {
    "parameter_server": Strategy(_sagemaker_variables, _SWITCH, servers=_sagemaker_servers),
    "tf_cluster": Strategy(
        lambda slot: _tf_config(_plain_cluster(slot), "worker", slot.rank) | slot.own_gpus,
        rank_per_gpu=True,
        servers=lambda slot: _parameter_servers(_plain_cluster(slot)),
        placeholders=_cluster_placeholders,
        files=lambda slot: {CLUSTER_FILE: json.dumps(_addresses(_plain_cluster(slot)))},
    ),
    "tf_coordinator": Strategy(
        lambda slot: _coordinated_variables(slot, "chief"),
        runs_script_once=True,
        servers=_coordinated_servers,
    ),
}
